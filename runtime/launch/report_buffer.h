// The way of `print` and `assert` from a device to a caller who has a stream.
#pragma once

#include <memory>

#include "runtime/cuda/cuda_device.h"
#include "runtime/launch/report_reader.h"

namespace tile {

// Memory on a launch's device, in the form of abi/report.h.
class ReportBuffer {
 public:
  static constexpr size_t kUsualBytes = sizeof(ReportHeader) + (1 << 20) * sizeof(ReportRecord);

  // With no `address` it has its own memory, which the launch must be awaited for.
  ReportBuffer(const CudaDevice* gpu, void* stream, uint64_t address, size_t bytes);

  uint64_t address() const { return address_; }
  // In the stream's order, so a graph does it again at each replay.
  void clear() const;
  // Waits for the stream.
  KernelReport read(const KernelManifest& kernel) const;

 private:
  void allocate();
  void download(std::span<std::byte> to, uint64_t offset) const;

  const CudaDevice* gpu_;
  void* stream_;
  std::unique_ptr<std::byte[]> on_cpu_;
  std::optional<CudaBuffer> on_gpu_;
  uint64_t address_;
  uint32_t capacity_ = 0;
};

}  // namespace tile
