#include "python/native/preparation.h"

#include <fmt/format.h>

#include <cstring>

#include "python/native/bound_call.h"
#include "runtime/launch/host_program.h"
#include "runtime/launch/overlap.h"
#include "runtime/launch/report_reader.h"

namespace tile::python {
namespace {

// Sizes and scalars may differ at every call.
constexpr size_t kMostRecentCalls = 256;

Preparation::Output output_for(size_t index, const Parameter& parameter,
                               std::vector<int64_t> shape) {
  std::vector<int64_t> strides = row_major_strides(parameter.type, shape);
  return {index, parameter.type, std::move(shape), std::move(strides)};
}

// A `require` may test a scalar, and another release may need more room.
Preparation prepare_tuned(JitKernel& kernel, const Request& request) {
  std::string obstacle;
  if (const auto choice = kernel.remembered_choice(request)) {
    try {
      return prepare_choice(kernel, request, *choice);
    } catch (const UserError& error) {
      obstacle = error.faults().front().remark.message;
    } catch (const Rejected& error) {
      kernel.give_up_choice(request);
      obstacle = error.what();
    }
  }
  Preparation usual = prepare_choice(kernel, request, {});
  if (!obstacle.empty()) {
    warn(fmt::format("`{}` uses its defaults, since the remembered choice cannot run: {}",
                     kernel.name, obstacle));
  }
  return usual;
}

// All of a request but its addresses, of which only the alignment counts.
void write_key(const Request& request, fmt::memory_buffer& key) {
  const auto add = [&](uint64_t word) {
    key.resize(key.size() + sizeof word);
    std::memcpy(key.end() - sizeof word, &word, sizeof word);
  };
  add(reinterpret_cast<uintptr_t>(request.device) + (request.is_in_list ? 1 : 0));
  for (const LaunchArgument& value : request.values) {
    if (const auto* tensor = std::get_if<TensorArgument>(&value)) {
      add(tensor->address % kWidestAccess << 24 | tensor->shape.size() << 16 |
          static_cast<uint64_t>(tensor->type) << 8 | value.index());
      for (const int64_t extent : tensor->shape) add(extent);
      for (const int64_t stride : tensor->strides) add(stride);
    } else if (const auto* scalar = std::get_if<Scalar>(&value)) {
      add(static_cast<uint64_t>(scalar->type) << 8 | value.index());
      add(scalar->bits);
    } else {
      add(value.index());
    }
  }
  for (const auto& [name, text] : request.constants) {
    add(name.size() << 32 | text.size());
    key.append(name);
    key.append(text);
  }
  for (const auto& [name, size] : request.sizes) {
    add(name.size());
    key.append(name);
    add(size);
  }
}

// Overlap picks a kernel's variant. In a pipeline the views' own distances do, which no key has.
bool suits(const Preparation& ready, const Request& request) {
  const KernelManifest& manifest = ready.module->manifest().kernels[0];
  if (written_tensors_are_disjoint(manifest, request.values)) return ready.is_disjoint;
  check_overlap(manifest, request.values);
  return !ready.is_disjoint && !manifest.is_pipeline;
}

}  // namespace

uint64_t imaginary_address(size_t parameter) {
  return kImaginaryWorkspace / 2 + (uint64_t{parameter} << 48);
}

// Its dry run finds whatever would refuse the launch.
Preparation prepare_choice(JitKernel& kernel, const Request& request, const Choice& choice) {
  BoundCall call(kernel, request, choice);
  const KernelManifest& interface = call.code.interface;
  const int processors = call.code.device.processors();
  const HostProgram shapes(interface, call.arguments(), processors);
  Preparation ready{.code = &call.code,
                    .device = &call.code.device,
                    .sizes = {shapes.sizes().begin(), shapes.sizes().end()}};
  for (size_t i = 0; i < call.values.size(); ++i) {
    const Parameter& parameter = interface.parameters[i];
    if (const auto* scalar = std::get_if<Scalar>(&call.values[i])) {
      ready.scalars.emplace_back(i, *scalar);
    } else if (std::holds_alternative<std::monostate>(call.values[i])) {
      ready.outputs.push_back(output_for(i, parameter, shapes.shape_of(parameter)));
    }
  }
  for (const Preparation::Output& output : ready.outputs)
    call.values[output.parameter] = output.at(imaginary_address(output.parameter));
  const LaunchArguments arguments{call.values, ready.sizes,
                                  !request.is_in_list || interface.is_pipeline};
  const Variant& variant = call.code.variant_for(arguments, request.is_in_list);
  ready.module = variant.module.get();
  ready.why_results_vary = variant.why_results_vary;
  const KernelManifest& manifest = ready.module->manifest().kernels[0];
  ready.workspace_bytes = HostProgram(manifest, arguments, processors).dry_run();
  if (!ready.outputs.empty()) {
    const std::vector<bool> filled = call.code.filled_outputs(arguments);
    for (Preparation::Output& output : ready.outputs)
      output.needs_zeros = !filled[output.parameter];
  }
  ready.has_reports = has_reports(manifest);
  ready.is_disjoint = written_tensors_are_disjoint(manifest, request.values);
  return ready;
}

std::vector<int64_t> row_major_strides(ScalarType type, std::span<const int64_t> shape) {
  std::vector<int64_t> strides(shape.size());
  uint64_t stride = byte_size(type);
  for (size_t axis = shape.size(); axis-- > 0; stride *= shape[axis]) strides[axis] = stride;
  return strides;
}

std::shared_ptr<const Preparation> prepare(JitKernel& kernel, const Request& request) {
  fmt::memory_buffer buffer;
  write_key(request, buffer);
  const std::string_view key(buffer.data(), buffer.size());
  const auto found = kernel.recent.find(key);
  if (found != kernel.recent.end() && suits(*found->second, request)) return found->second;

  auto ready = std::make_shared<const Preparation>(prepare_tuned(kernel, request));
  if (kernel.recent.size() >= kMostRecentCalls) kernel.recent.clear();
  kernel.recent[std::string(key)] = ready;
  return ready;
}

}  // namespace tile::python
