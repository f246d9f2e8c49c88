#include "tools/run/host_arguments.h"

#include <fmt/format.h>

#include <algorithm>

#include "runtime/launch/host_program.h"
#include "runtime/launch/leading_axes.h"
#include "runtime/support/checksum.h"
#include "runtime/support/user_error.h"
#include "tools/cli/selection.h"
#include "tools/tensor/tensor_files.h"

namespace tile {
namespace {

constexpr size_t kLongestQuote = 60;

// Puts "NAME=VALUE: " before the message of an error.
template <class Action>
auto blaming(const std::string& name, const std::string& text, const Action& action) try {
  return action();
} catch (const UserError& error) {
  const bool shorten = text.size() > kLongestQuote && !parse_tensor_path(text);
  throw UserError(fmt::format(
      "{}={}: {}", name, shorten ? text.substr(0, kLongestQuote) + "..." : text, error.what()));
}

void check_names(const KernelManifest& kernel, const GivenValues& given) {
  std::vector<std::string> names;
  for (const Parameter& parameter : kernel.parameters) names.push_back(parameter.name);
  for (const auto& [name, value] : given) {
    if (std::ranges::count(names, name) + std::ranges::count(kernel.sizes, name) > 0) continue;
    throw UserError(fmt::format("kernel `{}` has no parameter `{}`; it has {}", kernel.name, name,
                                list_names(names)));
  }
}

int64_t read_size(const std::string& name, const GivenValue& value) {
  return blaming(name, value.text, [&] {
    Converter converter(ScalarType::I64);
    const int64_t size =
        value.source.shape.empty() ? value.source.read(converter).get(0).as_int() : -1;
    if (size < 0) throw UserError("a size is one number, and not a negative one");
    return size;
  });
}

HostTensor read_value(const Parameter& parameter, const GivenValue& value, const Console& console) {
  Converter converter(parameter.type);
  HostTensor tensor =
      blaming(parameter.name, value.text, [&] { return value.source.read(converter); });
  if (converter.has_rounded()) {
    console.note(fmt::format("`{}` was rounded from {} to {}", parameter.name,
                             name_of(value.source.type), name_of(parameter.type)));
  }
  return tensor;
}

// The argument as the shape checks need it: a tensor has no data yet, but the type it will have.
LaunchArgument outline(const Parameter& parameter, const GivenValues& given,
                       const Console& console) {
  if (parameter.is_absent()) return Scalar::from_bool(false);
  const auto found = given.find(parameter.name);
  if (found == given.end()) {
    if (parameter.permission == Permission::Out) return {};
    refuse_argument(parameter, {}, fmt::format("give it as {}=VALUE", parameter.name));
  }
  const TensorSource& source = found->second.source;
  const size_t least_rank = parameter.shape.size() - (has_leading_axes(parameter) ? 1 : 0);
  if (source.shape.empty() && (!parameter.is_tensor || least_rank > 0)) {
    return read_value(parameter, found->second, console).get(0);
  }
  return TensorArgument{parameter.type, 0, source.shape, {}};
}

// The runtime's errors name parameters, and the user knows them by their files.
UserError with_files(const UserError& error, const GivenValues& given) {
  std::vector<Fault> faults = error.faults();
  for (const auto& [name, value] : given) {
    if (value.source.file.empty()) continue;
    if (faults[0].remark.message.find(fmt::format("`{}`", name)) == std::string::npos) continue;
    faults[0].notes.push_back({"", fmt::format("`{}` is read from {}", name, value.text)});
  }
  return UserError(std::move(faults));
}

HostTensor as_tensor(Scalar scalar) {
  HostTensor tensor(scalar.type, {});
  tensor.set(0, scalar);
  return tensor;
}

}  // namespace

GivenValues open_values(const NamedTexts& values, uint64_t seed) {
  GivenValues given;
  for (const auto& pair : values) {
    const auto open = [&] {
      return open_value(pair.second, checksum(fmt::format("{} {}", seed, pair.first)));
    };
    given[pair.first] = {pair.second, blaming(pair.first, pair.second, open)};
  }
  return given;
}

std::map<std::string, int64_t> integers_among(const GivenValues& given) {
  std::map<std::string, int64_t> integers;
  for (const auto& [name, value] : given) {
    if (!value.source.shape.empty()) continue;
    try {
      Converter converter(ScalarType::I64);
      integers.emplace(name, value.source.read(converter).get(0).as_int());
    } catch (const UserError&) {
      continue;  // It is a fraction, or too large.
    }
  }
  return integers;
}

int combination_for(const Manifest& manifest, const std::string& name, const GivenValues& given) {
  const auto first = std::ranges::find(manifest.kernels, name, &KernelManifest::name);
  if (first == manifest.kernels.end()) return -1;
  return find_combination(manifest.kernels, static_cast<int>(first - manifest.kernels.begin()),
                          [&](size_t i) { return given.contains(first->parameters[i].name); });
}

HostArguments read_arguments(const KernelManifest& kernel, const GivenValues& given, int processors,
                             const Console& console, HostArguments earlier) {
  check_names(kernel, given);
  std::vector<LaunchArgument> outlines;
  for (const Parameter& parameter : kernel.parameters) {
    outlines.push_back(outline(parameter, given, console));
  }
  std::vector<int64_t> sizes;
  for (const std::string& name : kernel.sizes) {
    sizes.push_back(given.contains(name) ? read_size(name, given.at(name)) : kUnknownSize);
  }
  LeadingAxes leading;
  const HostProgram program = [&] {
    try {
      leading.merge(kernel.parameters, outlines);
      return HostProgram(kernel, {outlines, sizes}, processors);
    } catch (const UserError& error) {
      throw with_files(error, given);
    }
  }();

  HostArguments arguments{{}, {program.sizes().begin(), program.sizes().end()}};
  for (size_t i = 0; i < outlines.size(); ++i) {
    const Parameter& parameter = kernel.parameters[i];
    if (const auto* scalar = std::get_if<Scalar>(&outlines[i])) {
      arguments.values.push_back(as_tensor(*scalar));
    } else if (parameter.permission == Permission::Read && given.at(parameter.name).resident) {
      arguments.resident[i] = *given.at(parameter.name).resident;
      arguments.values.emplace_back(parameter.type, Shape{0});
    } else if (parameter.permission == Permission::Read && !earlier.values.empty() &&
               earlier.values[i].type() == parameter.type) {
      arguments.values.push_back(std::move(earlier.values[i]));
    } else if (given.contains(parameter.name)) {
      arguments.values.push_back(read_value(parameter, given.at(parameter.name), console));
    } else {
      arguments.values.emplace_back(parameter.type,
                                    leading.restored(parameter, program.shape_of(parameter)));
    }
  }
  return arguments;
}

}  // namespace tile
