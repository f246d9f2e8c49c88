#include "python/native/execution.h"

#include <fmt/format.h>

#include "runtime/launch/report_buffer.h"

namespace tile::python {

uint64_t report_bytes(const Preparation& ready) {
  return ready.has_reports && ready.device->gpu() ? ReportBuffer::kUsualBytes : 0;
}

namespace {

// The allocator's memory holds what was last freed.
void zero_outputs(const Preparation& ready, std::span<const LaunchArgument> values, void* stream) {
  for (const Preparation::Output& output : ready.outputs) {
    if (!output.needs_zeros) continue;
    const auto [begin, end] = byte_range(std::get<TensorArgument>(values[output.parameter]));
    if (end > begin) ready.module->zero(begin, end - begin, stream);
  }
}

}  // namespace

KernelReport execute(const Preparation& ready, std::span<const LaunchArgument> values,
                     LaunchOptions options) {
  const KernelManifest& kernel = ready.module->manifest().kernels[0];
  const CudaDevice* gpu = ready.device->gpu();
  std::optional<ReportBuffer> report;
  if (ready.has_reports) {
    if (gpu && gpu->is_capturing(options.stream)) {
      throw UserError(fmt::format(
          "`{}` prints or asserts, so its call waits for it, which a CUDA graph cannot capture",
          kernel.name));
    }
    report.emplace(gpu, options.stream, options.report, ReportBuffer::kUsualBytes).clear();
    options.report = report->address();
  }
  zero_outputs(ready, values, options.stream);
  ready.module->launch(0, {values, ready.sizes}, options);
  return report ? report->read(kernel) : KernelReport();
}

void execute_together(std::span<const Preparation* const> ready,
                      std::span<const LaunchArguments> launches, void* stream) {
  std::map<const LoadedModule*, std::vector<LaunchArguments>> by_variant;
  for (size_t i = 0; i < launches.size(); ++i) {
    zero_outputs(*ready[i], launches[i].values, stream);
    by_variant[ready[i]->module].push_back(launches[i]);
  }
  for (const auto& [module, list] : by_variant) module->launch_each(0, list, {.stream = stream});
}

void deliver(const KernelReport& report) {
  if (!report.output.empty()) nb::print(to_str(report.output), nb::str(""));
  if (!report.faults.empty()) throw UserError(report.faults);
}

}  // namespace tile::python
