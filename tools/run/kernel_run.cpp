#include "tools/run/kernel_run.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>

namespace tile {
namespace {

constexpr uint64_t kReportCapacity = uint64_t{1} << 20;  // As from C and Python.
constexpr double kTimingSeconds = 0.5;
constexpr double kFewestRuns = 3;
constexpr double kMostRuns = 200;

std::vector<double> time_on_cpu(int runs, const std::function<void()>& launch) {
  std::vector<double> seconds;
  for (int run = 0; run < runs; ++run) {
    const auto start = std::chrono::steady_clock::now();
    launch();
    seconds.push_back(
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return seconds;
}

}  // namespace

uint64_t KernelRun::Mirror::address() const {
  return gpu ? gpu->address() : reinterpret_cast<uint64_t>(host.data());
}

void KernelRun::Mirror::upload(size_t bytes) const {
  if (gpu) gpu->upload(host.first(bytes));
}

void KernelRun::Mirror::download(size_t bytes) const {
  if (gpu) gpu->download(host.first(bytes));
}

KernelRun::Mirror KernelRun::mirror(const HostTensor& tensor) const {
  if (!device_.gpu()) return {tensor.bytes(), nullptr};
  return {tensor.bytes(), std::make_unique<CudaBuffer>(*device_.gpu(), tensor.bytes().size())};
}

KernelRun::KernelRun(const Device& device, const KernelManifest& interface,
                     const HostArguments& host)
    : device_(device), host_(host), mirrors_(host.values.size()) {
  for (size_t i = 0; i < host.values.size(); ++i) {
    const HostTensor& value = host.values[i];
    if (!interface.parameters[i].is_tensor) {
      values_.emplace_back(value.get(0));
      continue;
    }
    mirrors_[i] = mirror(value);
    mirrors_[i].upload(value.bytes().size());
    values_.emplace_back(
        TensorArgument{value.type(), mirrors_[i].address(), value.shape(), value.strides()});
  }
}

void KernelRun::prepare_workspace(uint64_t bytes) {
  constexpr std::byte kGarbage{0xCD};  // So that reading unwritten scratch shows.
  if (bytes <= workspace_bytes_) return;
  try {
    if (device_.gpu()) {
      gpu_workspace_.emplace(*device_.gpu(), bytes);
    } else {
      std::ranges::fill(
          cpu_workspace_.emplace(ScalarType::U8, Shape{static_cast<int64_t>(bytes)}).bytes(),
          kGarbage);
    }
  } catch (const UserError& error) {
    throw UserError(fmt::format("the pipeline's scratch tensors do not fit: {}", error.what()));
  }
  workspace_bytes_ = bytes;
}

LaunchOptions KernelRun::options() const {
  const uint64_t workspace = gpu_workspace_ ? gpu_workspace_->address()
                             : cpu_workspace_
                                 ? reinterpret_cast<uint64_t>(cpu_workspace_->bytes().data())
                                 : 0;
  return {.report = report_.address(), .workspace = workspace, .workspace_bytes = workspace_bytes_};
}

void KernelRun::prepare_report() {
  constexpr int64_t kBytes = sizeof(ReportHeader) + kReportCapacity * sizeof(ReportRecord);
  report_ = mirror(report_memory_.emplace(ScalarType::U8, Shape{kBytes}));
  new (report_.host.data()) ReportHeader{.capacity = kReportCapacity};
  report_.upload(sizeof(ReportHeader));
}

KernelReport KernelRun::fetch_report(const KernelManifest& kernel) const {
  auto* header = reinterpret_cast<ReportHeader*>(report_.host.data());
  report_.download(sizeof *header);
  const std::span records(reinterpret_cast<ReportRecord*>(header + 1),
                          std::min(header->count, kReportCapacity));
  report_.download(sizeof *header + records.size_bytes());
  return read_report(kernel, *header, records);
}

KernelReport KernelRun::launch(const LoadedModule& module, int kernel) {
  const KernelManifest& manifest = module.manifest().kernels[kernel];
  if (has_reports(manifest)) prepare_report();
  std::vector<Fault> faults;
  try {
    prepare_workspace(module.workspace_bytes(kernel, arguments()));
    module.launch(kernel, arguments(), options());
  } catch (const UserError& error) {
    faults = error.faults();
  }
  if (device_.gpu()) device_.gpu()->synchronize();
  for (size_t i = 0; i < mirrors_.size(); ++i) {
    if (manifest.parameters[i].permission != Permission::Read) {
      mirrors_[i].download(mirrors_[i].host.size());
    }
  }
  KernelReport report = has_reports(manifest) ? fetch_report(manifest) : KernelReport();
  report.faults.insert(report.faults.end(), faults.begin(), faults.end());
  return report;
}

std::vector<double> KernelRun::time(const LoadedModule& module, int kernel) const {
  const auto launch = [&] { module.launch(kernel, arguments(), options()); };
  const auto measure = [&](int runs) {
    return device_.gpu() ? time_on_gpu(*device_.gpu(), runs, launch) : time_on_cpu(runs, launch);
  };
  const double estimate = measure(2).back();
  return measure(static_cast<int>(std::clamp(kTimingSeconds / estimate, kFewestRuns, kMostRuns)));
}

}  // namespace tile
