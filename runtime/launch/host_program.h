// The interpreter of the steps in a kernel's manifest.
#pragma once

#include <array>
#include <memory_resource>
#include <vector>

#include "runtime/abi/tensor_map.h"
#include "runtime/launch/arguments.h"

namespace tile {

// What a run asks of a device. This class itself does nothing, which makes a dry run.
class Launcher {
 public:
  virtual ~Launcher() = default;

  // A kernel, the outermost or one that a pipeline launches, is about to run its steps.
  virtual void enter(const KernelManifest& /*kernel*/, const LaunchArguments& /*arguments*/) {}
  // Of the kernel that was entered last.
  virtual void launch(int /*entry*/, int64_t /*blocks*/, std::span<uint64_t> /*words*/) {}
  virtual void zero(uint64_t /*address*/, uint64_t /*bytes*/) {}
};

// A workspace's address in a dry run: aligned, and apart from every tensor.
constexpr uint64_t kImaginaryWorkspace = uint64_t{1} << 62;

// One launch's state. It lives on the stack: an ordinary kernel allocates nothing.
class HostProgram {
 public:
  // Binds the sizes and checks every shape. The arguments must outlive this object, and need no
  // addresses or strides unless it is run.
  HostProgram(const KernelManifest& kernel, const LaunchArguments& arguments, int processors);

  std::span<const int64_t> sizes() const { return sizes_; }
  // The shape that a tensor parameter must have, also if it was left out.
  std::vector<int64_t> shape_of(const Parameter& parameter) const;

  // Gives the bytes of workspace that it used.
  uint64_t run(Launcher& launcher, uint64_t report = 0, uint64_t workspace = kImaginaryWorkspace);
  // Throws the UserError of a launch that would be refused.
  uint64_t dry_run();

 private:
  // What a pipeline shares with all that it launches.
  struct Run {
    Launcher& launcher;
    uint64_t report;
    uint64_t workspace_end;
    uint64_t launches = 0;
  };

  void run(Run& run, uint64_t workspace);
  void call(const Step& step);
  void check_shape(const Parameter& parameter, const LaunchArgument& given) const;
  void execute(const std::vector<Step>& steps);
  Scalar value_of(const Step& step) const;
  const TensorMap* make_tensor_map(const Step& step);
  [[noreturn]] void refuse(const std::string& message) const;

  const KernelManifest& kernel_;
  std::span<const LaunchArgument> values_;
  bool has_workspace_;
  int processors_;
  Run* run_ = nullptr;
  uint64_t workspace_ = 0;

  std::array<std::byte, 8192> storage_;
  std::pmr::monotonic_buffer_resource memory_{storage_.data(), storage_.size()};
  std::pmr::vector<int64_t> sizes_{&memory_};
  std::pmr::vector<Scalar> registers_{&memory_};
  std::pmr::vector<uint64_t> entry_arguments_{&memory_};
};

}  // namespace tile
