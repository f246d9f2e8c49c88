#include "runtime/api/call.h"

#include <fmt/format.h>

#include <algorithm>

#include "runtime/abi/alignment.h"
#include "runtime/abi/saved_buffer.h"
#include "runtime/api/dlpack_types.h"
#include "runtime/cuda/contexts.h"
#include "runtime/launch/host_program.h"
#include "runtime/support/user_error.h"

namespace tile::api {
namespace {

int current_gpu(void* stream) {
  const cuda::Context context = cuda::context_of_stream(stream);
  return context ? cuda::gpu_of(context.handle) : 0;
}

// Managed memory is on no one GPU, and DLPack gives it the id 0. Another id is the caller's choice.
DLDevice device_of(std::span<const tilert_argument> given, void* stream) {
  std::optional<int> managed;
  for (const tilert_argument& argument : given) {
    if (argument.kind != TILERT_TENSOR || !argument.value.tensor) continue;
    const DLDevice its = argument.value.tensor->device;
    if (its.device_type == kDLCUDA) return its;
    if (its.device_type == kDLCUDAManaged && managed.value_or(0) == 0) managed = its.device_id;
  }
  if (!managed) return {kDLCPU, 0};
  return {kDLCUDA, *managed != 0 ? *managed : current_gpu(stream)};
}

bool can_reach(DLDevice runner, DLDevice memory) {
  if (memory.device_type == kDLCUDAHost || memory.device_type == kDLCUDAManaged) return true;
  return memory.device_type == runner.device_type &&
         (runner.device_type == kDLCPU || memory.device_id == runner.device_id);
}

std::string describe(DLDevice device) {
  if (device.device_type == kDLCPU) return "the CPU";
  if (device.device_type == kDLCUDA) return fmt::format("GPU {}", device.device_id);
  return fmt::format("a device of DLPack's type {}", static_cast<int>(device.device_type));
}

[[noreturn, gnu::cold]] void refuse(const Parameter& parameter, std::string_view reason) {
  throw UserError(fmt::format("parameter `{}` wants {}, but {}", parameter.name,
                              declared_type(parameter), reason));
}

std::optional<Scalar> number_in(const tilert_argument& given) {
  switch (given.kind) {
    case TILERT_INT:
      return Scalar{ScalarType::I64, given.value.u};
    case TILERT_UINT:
      return Scalar{ScalarType::U64, given.value.u};
    case TILERT_FLOAT:
      return Scalar{ScalarType::F64, given.value.u};
    default:
      return std::nullopt;
  }
}

std::optional<Scalar> fit(Scalar number, ScalarType type) {
  if (is_float(type)) return round_to_fit(number, type);
  if (is_float(number.type)) return std::nullopt;
  const Scalar narrow = convert(number, type);
  const auto is_negative = [](Scalar value) { return is_signed(value.type) && value.as_int() < 0; };
  if (narrow.as_int() != number.as_int() || is_negative(narrow) != is_negative(number)) return {};
  return narrow;
}

Scalar scalar_for(const Parameter& parameter, const tilert_argument& given) {
  const std::optional<Scalar> number = number_in(given);
  if (!number) refuse(parameter, "got an argument of no known kind");
  const std::optional<Scalar> fitted = parameter.is_tensor ? number : fit(*number, parameter.type);
  if (!fitted) refuse_argument(parameter, *number, "it does not fit");
  return *fitted;
}

}  // namespace

// An adjoint has no gradient for a tensor that is `none`, and a size may go with that too.
std::vector<tilert_argument> arguments_for(const KernelManifest& combination,
                                           const KernelManifest& first,
                                           std::span<const tilert_argument> given) {
  const std::vector<int> sizes = sizes_without_an_axis(first);
  const size_t parameters = parameters_of_c_call(first).size();
  if (given.size() != parameters + sizes.size()) {
    throw UserError(fmt::format("kernel `{}` takes {} arguments, but got {}", first.name,
                                parameters + sizes.size(), given.size()));
  }
  std::vector<tilert_argument> kept;
  for (const Parameter& parameter : parameters_of_c_call(combination)) {
    const auto place = std::ranges::find(first.parameters, parameter.name, &Parameter::name);
    if (place != first.parameters.end())
      kept.push_back(parameter.is_absent() ? tilert_int(0)
                                           : given[place - first.parameters.begin()]);
  }
  for (size_t i = 0; i < sizes.size(); ++i) {
    if (std::ranges::count(combination.sizes, first.sizes[sizes[i]]) > 0)
      kept.push_back(given[parameters + i]);
  }
  return kept;
}

Call::Call(const KernelManifest& kernel, std::span<const tilert_argument> given,
           const tilert_options& options)
    : device_(options.device.device_type != 0 ? options.device : device_of(given, options.stream)),
      needs_memory_(!options.workspace_query && !options.saved_query) {
  const size_t parameters = parameters_of_c_call(kernel).size();
  // The binder names what is missing.
  values_.reserve(parameters);
  for (size_t i = 0; i < std::min(parameters, given.size()); ++i) {
    if (given[i].kind == TILERT_TENSOR) {
      add_tensor(kernel.parameters[i], given[i].value.tensor);
    } else {
      values_.emplace_back(scalar_for(kernel.parameters[i], given[i]));
    }
  }
  if (has_saved_buffer(kernel)) values_.emplace_back();
  leading_.merge(kernel.parameters, values_);
  if (given.size() > parameters) bind_sizes(kernel, given.subspan(parameters));
}

size_t Call::add_saved(const KernelManifest& kernel, int processors,
                       const tilert_options& options) {
  const std::vector<int64_t> shape =
      HostProgram(kernel, arguments(), processors).shape_of(kernel.parameters.back());
  const auto bytes = static_cast<size_t>(shape[0] * shape[1]);
  const auto address = reinterpret_cast<uintptr_t>(options.saved);
  if (needs_memory_ && bytes > 0 &&
      (address == 0 || address % 16 != 0 || options.saved_bytes < bytes)) {
    throw UserError(
        fmt::format("kernel `{}` needs {} bytes in the option `saved`, aligned to 16; "
                    "`saved_query` tells how many",
                    kernel.name, bytes));
  }
  int64_t* extents = std::pmr::polymorphic_allocator<int64_t>(&memory_).allocate(shape.size());
  std::ranges::copy(shape, extents);
  const DLTensor saved{options.saved, device_, 2, {kDLUInt, 8, 1}, extents};
  values_.pop_back();
  add_tensor(kernel.parameters.back(), &saved);
  return bytes;
}

void Call::bind_sizes(const KernelManifest& kernel, std::span<const tilert_argument> given) {
  const std::vector<int> wanted = sizes_without_an_axis(kernel);
  if (given.size() != wanted.size()) {
    const size_t parameters = parameters_of_c_call(kernel).size();
    throw UserError(fmt::format("kernel `{}` takes {} arguments, but got {}", kernel.name,
                                parameters + wanted.size(), parameters + given.size()));
  }
  sizes_.assign(kernel.sizes.size(), kUnknownSize);
  for (size_t i = 0; i < wanted.size(); ++i) {
    const std::optional<Scalar> number = number_in(given[i]);
    if (!number || is_float(number->type) || number->as_int() < 0) {
      throw UserError(
          fmt::format("the size {} must be an integer, and not negative", kernel.sizes[wanted[i]]));
    }
    sizes_[wanted[i]] = number->as_int();
  }
}

void Call::add_tensor(const Parameter& parameter, const DLTensor* given) {
  if (!given) refuse(parameter, "got a null tensor");
  const DLTensor& tensor = *given;
  const std::optional<ScalarType> type = element_type(tensor.dtype);
  if (!type) {
    refuse(parameter, fmt::format("got elements of DLPack's code {} with {} bits and {} lanes",
                                  tensor.dtype.code, tensor.dtype.bits, tensor.dtype.lanes));
  }
  if (tensor.ndim < 0 || (tensor.ndim > 0 && !tensor.shape)) refuse(parameter, "got no shape");
  if (!can_reach(device_, tensor.device)) {
    refuse(parameter, fmt::format("the tensor is on {} and the launch is on {}",
                                  describe(tensor.device), describe(device_)));
  }
  const std::span<const int64_t> shape(tensor.shape, tensor.ndim);
  if (!tensor.data && needs_memory_ && std::ranges::count(shape, 0) == 0) {
    refuse(parameter, "the tensor's data is null");
  }
  const std::span strides(std::pmr::polymorphic_allocator<int64_t>(&memory_).allocate(shape.size()),
                          shape.size());
  const uint64_t bytes = tensor.dtype.bits / 8;
  uint64_t dense = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = static_cast<int64_t>((tensor.strides ? tensor.strides[axis] : dense) * bytes);
    dense *= shape[axis];
  }
  uint64_t address = reinterpret_cast<uint64_t>(tensor.data) + tensor.byte_offset;
  // A query's tensors need no data, so they are taken to lie apart.
  if (!needs_memory_) address = address % kAlignmentSeen + ((values_.size() + 1) << 48);
  values_.emplace_back(std::in_place_type<TensorArgument>, *type, address, shape, strides);
}

}  // namespace tile::api
