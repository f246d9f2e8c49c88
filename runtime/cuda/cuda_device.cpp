#include "runtime/cuda/cuda_device.h"

#include <fmt/format.h>

#include <array>

#include "runtime/cuda/contexts.h"
#include "runtime/cuda/driver.h"

namespace tile {
namespace {

using cuda::attribute;
using cuda::CurrentContext;
using cuda::driver;

// Several times the cache, so that nothing survives; the host also gets time to queue the launch.
constexpr size_t kFlushesOfL2 = 5;

int start_driver_and_count() {
  driver().init(0);
  int count = 0;
  driver().device_count(&count);
  return count;
}

CUcontext context_for(std::optional<int> ordinal) {
  const int count = start_driver_and_count();
  CUcontext context = nullptr;
  if (!ordinal) driver().current_context(&context);
  if (context) return context;
  if (ordinal.value_or(0) >= count) {
    throw cuda::DriverError(
        fmt::format("there is no GPU {}: the driver has {}", ordinal.value_or(0), count));
  }
  CUdevice device = 0;
  driver().device_get(&device, ordinal.value_or(0));
  driver().retain_primary_context(&context, device);
  return context;
}

class Event {
 public:
  Event() { driver().event_create(&event_, CU_EVENT_DEFAULT); }
  ~Event() { driver().event_destroy.unchecked(event_); }
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;

  void record() const { driver().event_record(event_, nullptr); }
  double seconds_since(const Event& start) const {
    float milliseconds = 0;
    driver().event_elapsed(&milliseconds, start.event_, event_);
    return milliseconds / 1e3;
  }

 private:
  CUevent event_ = nullptr;
};

}  // namespace

int cuda_device_count() {
  try {
    return start_driver_and_count();
  } catch (const cuda::DriverError&) {
    return 0;
  }
}

CudaDevice::CudaDevice(std::optional<int> ordinal) : CudaDevice(context_for(ordinal)) {}

CudaDevice::CudaDevice(CUcontext context) : context(context) {
  const CUdevice device = cuda::gpu_of(context);
  std::array<char, 256> text{};
  driver().device_name(text.data(), text.size(), device);
  name = text.data();
  capability = 10 * attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
               attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  processors = cuda::processors_of(context);
  l2_bytes = attribute(device, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
}

int CudaDevice::largest_cluster() const {
  constexpr int kClustersSince = 90;
  return capability < kClustersSince ? 1 : cuda::largest_cluster_in(context);
}

void CudaDevice::synchronize(void* stream) const {
  const CurrentContext current(context);
  driver().synchronize(static_cast<CUstream>(stream));
}

bool CudaDevice::is_capturing(void* stream) const {
  const CurrentContext current(context);
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  driver().is_capturing(static_cast<CUstream>(stream), &status);
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

CudaBuffer::CudaBuffer(const CudaDevice& device, size_t bytes)
    : context_(device.context), bytes_(bytes) {
  if (bytes == 0) return;  // The driver refuses to allocate nothing.
  const CurrentContext current(context_);
  CUdeviceptr address = 0;
  const CUresult result = driver().allocate.unchecked(&address, bytes);
  if (result == CUDA_ERROR_OUT_OF_MEMORY) {
    throw cuda::DriverError(fmt::format("the GPU has no room for {} more bytes", bytes), result);
  }
  cuda::check(result, driver().allocate.name);
  address_ = address;
}

CudaBuffer::~CudaBuffer() {
  const CurrentContext current(context_);
  if (address_ != 0) driver().free.unchecked(address_);
}

void CudaBuffer::upload(std::span<const std::byte> from) const {
  const CurrentContext current(context_);
  if (!from.empty()) driver().copy_to_device(address_, from.data(), from.size());
}

void CudaBuffer::download(std::span<std::byte> to) const {
  const CurrentContext current(context_);
  if (!to.empty()) driver().copy_to_host(to.data(), address_, to.size());
}

void CudaBuffer::zero() const {
  const CurrentContext current(context_);
  if (bytes_ != 0) driver().fill(address_, 0, bytes_, nullptr);
}

std::vector<double> time_on_gpu(const CudaDevice& device, int runs,
                                const std::function<void()>& enqueue) {
  const CurrentContext current(device.context);
  const CudaBuffer flush(device, kFlushesOfL2 * device.l2_bytes);
  const std::vector<Event> starts(runs);
  const std::vector<Event> stops(runs);
  for (int run = 0; run < runs; ++run) {
    flush.zero();
    starts[run].record();
    enqueue();
    stops[run].record();
  }
  device.synchronize();
  std::vector<double> seconds;
  for (int run = 0; run < runs; ++run) seconds.push_back(stops[run].seconds_since(starts[run]));
  return seconds;
}

}  // namespace tile
