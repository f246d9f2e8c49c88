#include "runtime/api/reports.h"

#include <algorithm>
#include <cstdio>
#include <cstring>

#include "runtime/api/failure.h"
#include "runtime/cuda/driver.h"
#include "runtime/launch/report_reader.h"

namespace tile::api {
namespace {

constexpr uint32_t kOwnCapacity = 1 << 20;

bool is_being_captured(CUstream stream) {
  static const cuda::Call<decltype(cuStreamIsCapturing)> ask{"cuStreamIsCapturing"};
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  ask(stream, &status);
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

}  // namespace

ReportBuffer::ReportBuffer(const CudaDevice* gpu, const tilert_options& options)
    : gpu_(gpu), options_(options), address_(reinterpret_cast<uint64_t>(options.report)) {
  if (address_ == 0) {
    allocate();
  } else if (address_ % alignof(ReportHeader) != 0 || options.report_bytes < sizeof(ReportHeader)) {
    throw UserError("`report` must be aligned to 8 bytes, and have 32 bytes or more");
  } else {
    capacity_ = std::min<size_t>(
        (options.report_bytes - sizeof(ReportHeader)) / sizeof(ReportRecord), UINT32_MAX);
  }
}

void ReportBuffer::allocate() {
  constexpr size_t kBytes = sizeof(ReportHeader) + kOwnCapacity * sizeof(ReportRecord);
  capacity_ = kOwnCapacity;
  if (!gpu_) {
    on_cpu_ = std::make_unique_for_overwrite<std::byte[]>(kBytes);
    address_ = reinterpret_cast<uint64_t>(on_cpu_.get());
    return;
  }
  const cuda::CurrentContext current(gpu_->context);
  if (is_being_captured(static_cast<CUstream>(options_.stream))) {
    throw UserError("the kernel prints or asserts, so to be captured it needs the option `report`");
  }
  address_ = on_gpu_.emplace(*gpu_, kBytes).address();
}

void ReportBuffer::clear() const {
  if (!gpu_) {
    new (reinterpret_cast<void*>(address_)) ReportHeader{.capacity = capacity_};
    return;
  }
  static const cuda::Call<decltype(cuMemsetD32Async)> fill{"cuMemsetD32Async"};
  const cuda::CurrentContext current(gpu_->context);
  auto* const stream = static_cast<CUstream>(options_.stream);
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
  cuda::driver().synchronize(static_cast<CUstream>(options_.stream));
  cuda::driver().copy_to_host(to.data(), address_ + offset, to.size());
}

void ReportBuffer::deliver(const KernelManifest& kernel) const {
  ReportHeader header{};
  download(std::as_writable_bytes(std::span(&header, 1)), 0);
  if (header.capacity != capacity_) throw UserError("no launch has left a report in this buffer");
  std::vector<ReportRecord> records(std::min(header.count, header.capacity));
  download(std::as_writable_bytes(std::span(records)), sizeof header);

  const KernelReport report = read_report(kernel, header, records);
  if (!options_.print) {
    std::fwrite(report.output.data(), 1, report.output.size(), stdout);
  } else if (!report.output.empty()) {
    options_.print(report.output.c_str(), report.output.size(), options_.print_context);
  }
  if (!report.faults.empty()) throw Failure(TILERT_KERNEL_FAILED, UserError(report.faults).what());
}

}  // namespace tile::api
