// A C caller's arguments, in the runtime's form. Those that cannot be throw a UserError.
#pragma once

#include <array>
#include <memory_resource>

#include "runtime/launch/arguments.h"
#include "runtime/launch/leading_axes.h"
#include "tilert.h"

namespace tile::api {

// The caller's arguments are those of `first`, the kernel that has all of its optional tensors.
std::vector<tilert_argument> arguments_for(const KernelManifest& combination,
                                           const KernelManifest& first,
                                           std::span<const tilert_argument> given);

// It lives on the stack, and points into the caller's tensors.
class Call {
 public:
  Call(const KernelManifest& kernel, std::span<const tilert_argument> given,
       const tilert_options& options);

  DLDevice device() const { return device_; }
  LaunchArguments arguments() const { return {values_, sizes_}; }
  // For a kernel that has a saved buffer. Gives its bytes.
  size_t add_saved(const KernelManifest& kernel, int processors, const tilert_options& options);

 private:
  void add_tensor(const Parameter& parameter, const DLTensor* given);
  void bind_sizes(const KernelManifest& kernel, std::span<const tilert_argument> given);

  DLDevice device_;
  bool needs_memory_;
  std::array<std::byte, 4096> storage_;
  std::pmr::monotonic_buffer_resource memory_{storage_.data(), storage_.size()};
  std::pmr::vector<LaunchArgument> values_{&memory_};
  std::pmr::vector<int64_t> sizes_{&memory_};
  LeadingAxes leading_;
};

}  // namespace tile::api
