#pragma once

#include <map>

#include "compiler/driver/device.h"
#include "runtime/launch/leading_axes.h"
#include "runtime/launch/report_buffer.h"
#include "tools/run/host_arguments.h"

namespace tile {

struct Timing {
  double median_seconds = 0;
  size_t runs = 0;
};

// On a GPU, `launch` uses the default stream, and each run starts with a cold L2 cache.
Timing time_launches(const Device& device, const std::function<void()>& launch);

// A kernel's arguments on the device that is to run it. The CPU works on the host's own tensors.
class KernelRun {
 public:
  // All three must outlive this object.
  KernelRun(const Device& device, const KernelManifest& interface, const HostArguments& host);

  LaunchArguments arguments() const { return {values_, host_.sizes}; }

  // Waits for the kernel, and brings the tensors that it writes back to the host. A refused launch
  // is among the report's faults.
  KernelReport launch(const LoadedModule& module, int kernel);
  // After a launch.
  Timing time(const LoadedModule& module, int kernel) const;

 private:
  void prepare_workspace(uint64_t bytes);
  LaunchOptions options() const;

  const Device& device_;
  const HostArguments& host_;
  std::map<size_t, CudaBuffer> gpu_tensors_;  // By parameter.
  LeadingAxes leading_;
  std::vector<LaunchArgument> values_;
  std::optional<ReportBuffer> report_;
  std::optional<HostTensor> cpu_workspace_;
  std::optional<CudaBuffer> gpu_workspace_;
  uint64_t workspace_bytes_ = 0;
};

}  // namespace tile
