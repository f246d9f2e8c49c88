#include "tools/run/kernel_run.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>

namespace tile {
namespace {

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

Timing time_launches(const Device& device, const std::function<void()>& launch) {
  const auto measure = [&](int runs) {
    return device.gpu() ? time_on_gpu(*device.gpu(), runs, launch) : time_on_cpu(runs, launch);
  };
  const double estimate = measure(2).back();
  std::vector<double> seconds =
      measure(static_cast<int>(std::clamp(kTimingSeconds / estimate, kFewestRuns, kMostRuns)));
  std::ranges::sort(seconds);
  return {seconds[seconds.size() / 2], seconds.size()};
}

KernelRun::KernelRun(const Device& device, const KernelManifest& interface,
                     const HostArguments& host)
    : device_(device), host_(host) {
  for (size_t i = 0; i < host.values.size(); ++i) {
    const HostTensor& value = host.values[i];
    if (!interface.parameters[i].is_tensor) {
      values_.emplace_back(value.get(0));
      continue;
    }
    if (host.resident.contains(i)) {
      values_.emplace_back(host.resident.at(i));
      continue;
    }
    auto address = reinterpret_cast<uint64_t>(value.bytes().data());
    if (device.gpu()) {
      const CudaBuffer& copy =
          gpu_tensors_.try_emplace(i, *device.gpu(), value.bytes().size()).first->second;
      copy.upload(value.bytes());
      address = copy.address();
    }
    values_.emplace_back(TensorArgument{value.type(), address, value.shape(), value.strides()});
  }
  leading_.merge(interface.parameters, values_);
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
  return {.report = report_ ? report_->address() : 0,
          .workspace = workspace,
          .workspace_bytes = workspace_bytes_};
}

KernelReport KernelRun::launch(const LoadedModule& module, int kernel) {
  const KernelManifest& manifest = module.manifest().kernels[kernel];
  if (has_reports(manifest)) report_.emplace(device_.gpu(), nullptr, 0, 0).clear();
  std::vector<Fault> faults;
  try {
    prepare_workspace(module.workspace_bytes(kernel, arguments()));
    module.launch(kernel, arguments(), options());
  } catch (const UserError& error) {
    faults = error.faults();
  }
  if (device_.gpu()) device_.gpu()->synchronize();
  for (const auto& [i, copy] : gpu_tensors_) {
    if (manifest.parameters[i].permission != Permission::Read)
      copy.download(host_.values[i].bytes());
  }
  KernelReport report = has_reports(manifest) ? report_->read(manifest) : KernelReport();
  report.faults.insert(report.faults.end(), faults.begin(), faults.end());
  return report;
}

Timing KernelRun::time(const LoadedModule& module, int kernel) const {
  return time_launches(device_, [&] { module.launch(kernel, arguments(), options()); });
}

}  // namespace tile
