#include "compiler/dispatch/explain_forms.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <ranges>

#include "compiler/transform/pipeline_builder.h"

namespace tile {
namespace {

using namespace ir;

constexpr int64_t kUsualRow = 4096;

// On separate row-major tensors. Nothing if the time depends on a size or a scalar of the launch.
std::optional<double> time_of_fixed_launch(Forms& forms, const Form& form) {
  const Kernel& kernel = forms.kernel();
  bool is_fixed = !kernel.with_rows;
  Kernel scratch{.index_type = kernel.index_type};
  HostValues host(Builder(scratch, scratch.body), [&](const Op& input) {
    int64_t value = input.kind == OpKind::Address ? 0 : 1;
    is_fixed &= input.kind != OpKind::Size && input.kind != OpKind::Argument;
    if (input.kind == OpKind::Processors) value = kUsualProcessors;
    if (input.kind == OpKind::Stride) {
      value = byte_size(kernel.buffers[buffer_of(input)].element);
      for (const Value* extent :
           extents_of(kernel, buffer_of(input)) | std::views::drop(axis_of(input) + 1)) {
        is_fixed &= constant_int(extent).has_value();
        value *= constant_int(extent).value_or(1);
      }
    }
    return Scalar::from_int(input.result()->type.element, value);
  });
  const double time = constant_of(forms.estimate(form, host).time)->as_double();
  return is_fixed ? std::optional(time) : std::nullopt;
}

}  // namespace

FormsExplained explain_forms(Forms& forms, std::span<const Form> among) {
  std::vector<double> times;
  for (const Form& form : among) {
    if (const auto time = time_of_fixed_launch(forms, form)) times.push_back(*time);
  }
  const bool has_times = times.size() == among.size();
  auto shown = has_times ? among.begin() + (std::ranges::min_element(times) - times.begin())
                         : std::ranges::find(among, kUsualRow, &Form::capacity);
  if (shown == among.end()) shown = among.begin();

  std::string text = "Each launch takes whichever of these forms the model expects to be fastest";
  text += has_times ? fmt::format(", here on {} multiprocessors:\n", kUsualProcessors) : ":\n";
  for (size_t i = 0; i < among.size(); ++i) {
    text += "    " + forms.describe(among[i]);
    if (among[i].is_split || !among[i].padded.empty()) text += "; it needs a workspace";
    if (has_times)
      text += std::isinf(times[i]) ? ": does not suit" : fmt::format(": {:.1f} us", times[i]);
    text += among[i] == *shown ? " (explained above)\n" : "\n";
  }
  return {*shown, text};
}

}  // namespace tile
