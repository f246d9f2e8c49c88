// The interpreter of the steps in a kernel's manifest.
#pragma once

#include <array>
#include <functional>
#include <memory_resource>
#include <vector>

#include "runtime/abi/tensor_map.h"
#include "runtime/launch/arguments.h"

namespace tile {

// One launch's state. It lives on the stack: an ordinary kernel allocates nothing.
class HostProgram {
 public:
  using Launcher = std::function<void(int entry, int64_t blocks, std::span<uint64_t> arguments)>;

  // Binds the sizes and checks every shape. The arguments must outlive this object, and need no
  // addresses or strides unless it is run.
  HostProgram(const KernelManifest& kernel, const LaunchArguments& arguments, int processors);

  std::span<const int64_t> sizes() const { return sizes_; }
  // The shape that a tensor parameter must have, also if it was left out.
  std::vector<int64_t> shape_of(const Parameter& parameter) const;

  void run(uint64_t report_address, const Launcher& launch);

 private:
  void check_shape(const Parameter& parameter, const LaunchArgument& given) const;
  void execute(const std::vector<Step>& steps, const Launcher& launch);
  Scalar value_of(const Step& step) const;
  const TensorMap* make_tensor_map(const Step& step);
  [[noreturn]] void refuse(const std::string& message) const;

  const KernelManifest& kernel_;
  std::span<const LaunchArgument> values_;
  int processors_;
  uint64_t report_address_ = 0;

  std::array<std::byte, 8192> storage_;
  std::pmr::monotonic_buffer_resource memory_{storage_.data(), storage_.size()};
  std::pmr::vector<int64_t> sizes_{&memory_};
  std::pmr::vector<Scalar> registers_{&memory_};
  std::pmr::vector<uint64_t> entry_arguments_{&memory_};
};

}  // namespace tile
