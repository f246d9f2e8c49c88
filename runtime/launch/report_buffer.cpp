#include "runtime/launch/report_buffer.h"

#include <algorithm>
#include <cstring>

#include "runtime/cuda/driver.h"

namespace tile {

ReportBuffer::ReportBuffer(const CudaDevice* gpu, void* stream, uint64_t address, size_t bytes)
    : gpu_(gpu), stream_(stream), address_(address) {
  if (address == 0) {
    allocate();
    bytes = kUsualBytes;
  } else if (address % alignof(ReportHeader) != 0 || bytes < sizeof(ReportHeader)) {
    throw UserError("`report` must be aligned to 8 bytes, and have 32 bytes or more");
  }
  capacity_ = std::min<size_t>((bytes - sizeof(ReportHeader)) / sizeof(ReportRecord), UINT32_MAX);
}

void ReportBuffer::allocate() {
  if (!gpu_) {
    on_cpu_ = std::make_unique_for_overwrite<std::byte[]>(kUsualBytes);
    address_ = reinterpret_cast<uint64_t>(on_cpu_.get());
    return;
  }
  if (gpu_->is_capturing(stream_)) {
    throw UserError("the kernel prints or asserts, so to be captured it needs the option `report`");
  }
  address_ = on_gpu_.emplace(*gpu_, kUsualBytes).address();
}

void ReportBuffer::clear() const {
  if (!gpu_) {
    new (reinterpret_cast<void*>(address_)) ReportHeader{.capacity = capacity_};
    return;
  }
  const auto& fill = cuda::driver().fill_words;
  const cuda::CurrentContext current(gpu_->context);
  auto* const stream = static_cast<CUstream>(stream_);
  fill(address_, 0, sizeof(ReportHeader) / sizeof(uint32_t), stream);
  fill(address_ + offsetof(ReportHeader, capacity), capacity_, 1, stream);
}

void ReportBuffer::download(std::span<std::byte> to, uint64_t offset) const {
  if (to.empty()) return;
  if (!gpu_) {
    std::memcpy(to.data(), reinterpret_cast<const void*>(address_ + offset), to.size());
    return;
  }
  const cuda::CurrentContext current(gpu_->context);
  // A copy on the default stream would wait for other streams, and end another thread's capture.
  auto* const stream = static_cast<CUstream>(stream_);
  cuda::driver().copy_to_host_on_stream(to.data(), address_ + offset, to.size(), stream);
  cuda::driver().synchronize(stream);
}

KernelReport ReportBuffer::read(const KernelManifest& kernel) const {
  if (gpu_ && gpu_->is_capturing(stream_)) {
    throw UserError("a report cannot be read while its stream is being captured");
  }
  ReportHeader header{};
  download(std::as_writable_bytes(std::span(&header, 1)), 0);
  if (header.capacity != capacity_) throw UserError("no launch has left a report in this buffer");
  std::vector<ReportRecord> records(std::min(header.count, header.capacity));
  download(std::as_writable_bytes(std::span(records)), sizeof header);
  return read_report(kernel, header, records);
}

}  // namespace tile
