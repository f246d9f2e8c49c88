// A GPU, and the memory and timing that the tools need on it. Launching needs only the device.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

struct CUctx_st;

namespace tile {

// 0 without a driver or a usable GPU.
int cuda_device_count();

struct CudaDevice {
  // With no ordinal, the calling thread's context if it has one. Otherwise that GPU's primary
  // context, which then lives as long as the process, as under the CUDA runtime.
  explicit CudaDevice(std::optional<int> ordinal = {});
  explicit CudaDevice(CUctx_st* context);

  // In blocks. The first call for a context asks the driver, which loads a little code.
  int largest_cluster() const;

  // Waits for a stream, and reports a fault in any kernel on it.
  void synchronize(void* stream = nullptr) const;
  bool is_capturing(void* stream) const;

  CUctx_st* context = nullptr;
  std::string name;
  int capability = 0;  // 90 for an H100.
  int processors = 0;  // Those of the context, which may be only a part of the GPU.
  int l2_bytes = 0;
};

// Its operations are on the default stream.
class CudaBuffer {
 public:
  CudaBuffer(const CudaDevice& device, size_t bytes);
  ~CudaBuffer();
  CudaBuffer(const CudaBuffer&) = delete;
  CudaBuffer& operator=(const CudaBuffer&) = delete;

  uint64_t address() const { return address_; }
  // Of its first bytes.
  void upload(std::span<const std::byte> from) const;
  void download(std::span<std::byte> to) const;
  void zero() const;

 private:
  CUctx_st* context_;
  size_t bytes_;
  uint64_t address_ = 0;
};

// The seconds that each of `runs` calls of `enqueue` takes on the default stream, from a cold L2.
std::vector<double> time_on_gpu(const CudaDevice& device, int runs,
                                const std::function<void()>& enqueue);

}  // namespace tile
