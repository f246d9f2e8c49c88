#include "tools/run/ready_kernel.h"

#include <chrono>

#include "compiler/driver/compile_cache.h"
#include "compiler/driver/variants.h"
#include "runtime/launch/host_program.h"

namespace tile {

Bindings bindings_of(const RunSetting& setting) {
  Bindings bindings{.defines = setting.options.defines, .checks_indices = setting.options.check};
  for (const auto& [parameter, value] : setting.given) {
    const TensorSource& source = value.source;
    bindings.arguments[parameter] = {source.type, source.file.empty(), source.shape};
  }
  return bindings;
}

Runnable check_runnable(Compilation& compilation, const std::string& kernel,
                        const Bindings& bindings, const RunSetting& setting) {
  return runnable_of(compilation, kernel, bindings,
                     std::make_shared<const ir::Kernel>(compilation.check(kernel, bindings)),
                     setting);
}

Runnable runnable_of(Compilation& compilation, const std::string& kernel, const Bindings& bindings,
                     const std::shared_ptr<const ir::Kernel>& checked, const RunSetting& setting) {
  const KernelManifest interface = compilation.describe(*checked);
  const Target target = setting.device.target(setting.options.check);
  const int processors = setting.device.processors();
  return {interface, 0, [=, &compilation](const LaunchArguments& arguments) {
            const KernelRequest request{
                checked.get(),
                FormChooser(*checked, interface, target, processors).variants_for(arguments)};
            return generate_cached(compilation, kernel, bindings, request, target);
          }};
}

HostArguments ReadyKernel::arguments_of(std::unique_ptr<ReadyKernel> kernel) {
  return kernel ? std::move(kernel->host_) : HostArguments{};
}

ReadyKernel::ReadyKernel(const Runnable& runnable, const RunSetting& setting,
                         const Console& console, std::unique_ptr<ReadyKernel> earlier)
    : index_(runnable.index),
      processors_(setting.device.processors()),
      host_(read_arguments(runnable.interface, setting.given, processors_, console,
                           arguments_of(std::move(earlier)))),
      run_(setting.device, runnable.interface, host_) {
  const auto start = std::chrono::steady_clock::now();
  module_ = setting.device.load(runnable.code_for(run_.arguments()), setting.options.check);
  compile_seconds_ =
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

void ReadyKernel::check_launch() const {
  HostProgram(manifest(), run_.arguments(), processors_).dry_run();
}

ReadyKernel::Timing ReadyKernel::time() const {
  return {run_.time(*module_, index_), compile_seconds_,
          module_->workspace_bytes(index_, run_.arguments())};
}

}  // namespace tile
