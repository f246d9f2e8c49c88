// What a caller gives a kernel, and whether the kernel can take it.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <variant>

#include <functional>
#include "runtime/abi/manifest.h"

namespace tile {

// It owns nothing.
struct TensorArgument {
  ScalarType type = ScalarType::F32;
  uint64_t address = 0;
  std::span<const int64_t> shape;
  std::span<const int64_t> strides;  // In bytes.
};

// std::monostate is an argument that was left out.
using LaunchArgument = std::variant<std::monostate, Scalar, TensorArgument>;

constexpr int64_t kUnknownSize = -1;

struct LaunchArguments {
  std::span<const LaunchArgument> values;  // One for each parameter.
  // Run-time sizes given by name, as in KernelManifest::sizes. It may be empty, or hold
  // kUnknownSize for those that the tensors' shapes tell.
  std::span<const int64_t> sizes;
  bool has_workspace = true;  // A pipeline needs one, but a kernel only runs faster with one.
};

// "f32", "out tensor<f32>[M, N + 1]"
std::string declared_type(const Parameter& parameter);

// Of the kernels named as `first` is, the one for the optional parameters that are given.
int find_combination(std::span<const KernelManifest> kernels, int first,
                     const std::function<bool(size_t parameter)>& is_given);

// The run-time sizes that no axis has for its whole extent, so that a caller must give them.
std::vector<int> sizes_without_an_axis(const KernelManifest& kernel);

// Checks each argument's kind, type and rank, and fills `sizes`. Only `out` tensors may be missing.
void bind_arguments(const KernelManifest& kernel, const LaunchArguments& arguments,
                    std::span<int64_t> sizes);

// Throws the UserError for an argument that does not suit its parameter.
[[noreturn]] void refuse_argument(const Parameter& parameter, const LaunchArgument& given,
                                  const std::string& reason = "");

// The addresses from a tensor's lowest byte to past its highest.
struct ByteRange {
  uint64_t begin = 0;
  uint64_t end = 0;
};
ByteRange byte_range(const TensorArgument& tensor);

}  // namespace tile
