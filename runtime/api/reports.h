// The way of `print` and `assert` from a device to a C caller.
#pragma once

#include "runtime/api/module.h"

namespace tile::api {

// Memory on a launch's device, in the form of abi/report.h.
class ReportBuffer {
 public:
  // The caller's if the options have one. Otherwise its own, which the launch must be awaited for.
  ReportBuffer(const CudaDevice* gpu, const tilert_options& options);

  uint64_t address() const { return address_; }
  // In the stream's order, so a graph does it again at each replay.
  void clear() const;
  // Waits for the stream, prints, and throws the failures.
  void deliver(const KernelManifest& kernel) const;

 private:
  void allocate();
  void download(std::span<std::byte> to, uint64_t offset) const;

  const CudaDevice* gpu_;
  const tilert_options& options_;
  std::unique_ptr<std::byte[]> on_cpu_;
  std::optional<CudaBuffer> on_gpu_;
  uint64_t address_;
  uint32_t capacity_ = 0;
};

}  // namespace tile::api
