#pragma once

#include "compiler/driver/compilation.h"
#include "tools/run/kernel_run.h"

namespace tile {

// What the command line says of a run, whichever code it gets.
struct RunSetting {
  const RunOptions& options;
  const GivenValues& given;
  const Device& device;
};

// A kernel whose parameters are known. Its code may still depend on where the arguments lie.
struct Runnable {
  KernelManifest interface;
  int index = 0;  // In the manifest of its code.
  std::function<Generated(const LaunchArguments&)> code_for;
};

Bindings bindings_of(const RunSetting& setting);

// The compilation must outlive the result.
Runnable check_runnable(Compilation& compilation, const std::string& kernel,
                        const Bindings& bindings, const RunSetting& setting);
// The same for what was checked or derived from that kernel with those bindings.
Runnable runnable_of(Compilation& compilation, const std::string& kernel, const Bindings& bindings,
                     const std::shared_ptr<const ir::Kernel>& checked, const RunSetting& setting);

// A kernel's code and its arguments, both on the device.
class ReadyKernel {
 public:
  // It takes over those inputs of an `earlier` one that it would otherwise read again.
  ReadyKernel(const Runnable& runnable, const RunSetting& setting, const Console& console,
              std::unique_ptr<ReadyKernel> earlier = nullptr);
  ReadyKernel(const ReadyKernel&) = delete;
  ReadyKernel& operator=(const ReadyKernel&) = delete;

  const KernelManifest& manifest() const { return module_->manifest().kernels[index_]; }
  const HostArguments& host() const { return host_; }
  LaunchArguments arguments() const { return run_.arguments(); }

  // Throws the UserError of a launch that would be refused, and runs nothing.
  void check_launch() const;
  KernelReport launch() { return run_.launch(*module_, index_); }

  struct Timing : tile::Timing {
    double compile_seconds = 0;  // From the checked kernel to loaded machine code.
    uint64_t workspace_bytes = 0;
  };
  // After a launch.
  Timing time() const;

 private:
  static HostArguments arguments_of(std::unique_ptr<ReadyKernel> kernel);

  int index_;
  int processors_;
  HostArguments host_;
  KernelRun run_;
  std::unique_ptr<LoadedModule> module_;
  double compile_seconds_ = 0;
};

}  // namespace tile
