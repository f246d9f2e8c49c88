#include "compiler/dispatch/dispatcher.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "compiler/analysis/uniformity.h"
#include "compiler/transform/dead_code.h"
#include "compiler/transform/pipeline_builder.h"

namespace tile {
namespace {

using namespace ir;
using enum ScalarOp;
using enum ScalarType;

// With the kernel's parameters and their shapes, and nothing else.
Kernel empty_pipeline(const Kernel& kernel) {
  Kernel pipeline = clone(kernel);
  keep_only(pipeline, [](const Op& op) { return op.kind == OpKind::Extents; });
  pipeline.is_pipeline = true;
  pipeline.has_blocks = false;
  pipeline.threads = 0;
  return pipeline;
}

class DispatcherWriter {
 public:
  explicit DispatcherWriter(Forms& forms)
      : forms_(forms), result_{empty_pipeline(forms.kernel())}, out_(result_.pipeline) {}

  Dispatcher write(std::span<const Form> among) {
    HostValues host(out_);
    Value* chosen = out_.integer(I32, 0);
    Value* least = out_.number(F64, std::numeric_limits<double>::infinity());
    Values parts;
    for (const Form& form : among) {
      const Estimate estimate = forms_.estimate(form, host);
      Value* is_better = out_(Lt, {estimate.time, least});

      least = out_(Select, {is_better, estimate.time, least});
      chosen = out_(Select, {is_better, out_.integer(I32, std::ssize(parts)), chosen});
      parts.push_back(estimate.parts);
    }
    for (int i = 0; i < std::ssize(among); ++i) {
      const auto launch_it = [&](const Values&) {
        launch(among[i], parts[i]);
        return Values();
      };
      if (among.size() == 1) {
        launch_it({});
      } else {
        out_.when(out_(Eq, {chosen, out_.integer(I32, i)}), launch_it);
      }
      result_.served.resize(result_.pipeline.launched.size(), among[i]);
    }
    remove_dead_code(result_.pipeline);
    analyze_uniformity(result_.pipeline);
    return std::move(result_);
  }

 private:
  LaunchOperand aligned_copy(const LaunchOperand& tensor, int row_axis) {
    const ScalarType type = result_.pipeline.buffers[tensor.buffer].element;
    const auto with_row_last = [&](LaunchOperand view) {
      std::swap(view.extents[row_axis], view.extents.back());
      std::swap(view.strides[row_axis], view.strides.back());
      return view;
    };
    const LaunchOperand from = with_row_last(tensor);
    Values extents = from.extents;
    const int64_t line = kPaddedRowBytes / byte_size(type);
    extents.back() = out_(
        And, {out_(Add, {extents.back(), out_.integer(I64, line - 1)}), out_.integer(I64, -line)});
    LaunchOperand to = out_.scratch(type, extents);
    to.extents = from.extents;
    out_.copy(from, to);
    return with_row_last(to);
  }

  void launch(const Form& form, Value* parts) {
    std::vector<LaunchOperand> arguments;
    for (int i = 0; i < std::ssize(result_.pipeline.parameters); ++i)
      arguments.push_back(out_.parameter(i));
    for (const auto& [buffer, axis] : form.padded) {
      LaunchOperand& tensor = arguments[result_.pipeline.buffers[buffer].parameter];
      tensor = aligned_copy(tensor, axis);
    }
    if (!form.is_split) {
      const auto body = named(*forms_.body_of(form), form);
      return out_.launch(body, arguments, out_.sizes_for(*body));
    }
    const Kernel& body = forms_.model_of(form).normalized();
    HostValues host(out_);
    Value* blocks = out_.integer(I64, 1);
    for (const Value* extent : grid_of(body).operands)
      blocks =
          out_(Mul, {blocks, out_(Max, {out_.convert(host(extent), I64), out_.integer(I64, 0)})});
    parts = out_.convert(parts, I64);
    const SplitKernel split = split_loops(body);
    for (const Type& partial : split.partial_results) {
      Values extents{parts, blocks};
      for (const int64_t length : partial.shape) extents.push_back(out_.integer(I64, length));
      arguments.push_back(out_.scratch(partial.element, extents));
    }
    for (const auto& each : split.launches)
      out_.launch(named(*each, form), arguments, joined(out_.sizes_for(body), {parts, blocks}));
  }

  std::shared_ptr<const Kernel> named(const Kernel& body, const Form& form) const {
    Kernel copy = clone(body);
    copy.form = forms_.describe(form);
    return std::make_shared<const Kernel>(std::move(copy));
  }

  Forms& forms_;
  Dispatcher result_;
  PipelineBuilder out_;
};

}  // namespace

Dispatcher make_dispatcher(Forms& forms, std::span<const Form> among) {
  return DispatcherWriter(forms).write(among);
}

}  // namespace tile
