#pragma once

#include <memory>

#include "runtime/launch/arguments.h"

namespace tile {

class Launcher;
class PlanCache;

struct LaunchOptions {
  void* stream = nullptr;  // A CUstream. CPU launches are done when they return.
  // The device's address of a ReportHeader and its records, for a kernel that `has_reports`.
  uint64_t report = 0;
  // The device's memory for a pipeline's scratch tensors, aligned to 16 bytes. It may hold
  // anything, and is in use until the launch has finished.
  uint64_t workspace = 0;
  uint64_t workspace_bytes = 0;
  bool in_context = false;  // The module's CUDA context is known to be current.
};

// Compiled kernels, ready to run on one device. Any number of threads may launch at once.
class LoadedModule {
 public:
  virtual ~LoadedModule();
  LoadedModule(const LoadedModule&) = delete;
  LoadedModule& operator=(const LoadedModule&) = delete;

  const Manifest& manifest() const { return manifest_; }
  int processors() const { return processors_; }
  // `kernel` indexes the manifest's kernels.
  void launch(int kernel, const LaunchArguments& arguments,
              const LaunchOptions& options = {}) const;
  // Does what a launch of each would, in no order. Those that take an entry for lists go to the
  // device together. A kernel gets no workspace, and a pipeline's launches share theirs.
  void launch_each(int kernel, std::span<const LaunchArguments> launches,
                   const LaunchOptions& options) const;
  // It depends on the arguments' shapes and scalars. A pipeline needs it, and a kernel is faster
  // with it.
  uint64_t workspace_bytes(int kernel, const LaunchArguments& arguments) const;
  virtual void zero(uint64_t address, uint64_t bytes, void* stream) const = 0;

 protected:
  struct EntryLaunch {
    int kernel;
    int entry;
    int64_t blocks;
    std::span<uint64_t> words;               // The entry's arguments, or its launch list.
    const KernelManifest& launched;          // `kernel`, or one that it launches.
    std::span<const LaunchArgument> values;  // That one's arguments.
    const LaunchOptions& options;
    bool follows_launch;  // Another entry of the same call is just before it in the stream.
  };

  // Only a launch that is interpreted has an EntryLaunch's `launched` and `values`.
  LoadedModule(Manifest manifest, int processors, bool always_interpret = false);
  virtual void launch_entry(const EntryLaunch& launch) const = 0;

 private:
  class DeviceLauncher;
  class ListLauncher;

  void run(int kernel, const LaunchArguments& arguments, const LaunchOptions& options,
           Launcher& launcher) const;
  void check_workspace(int kernel, const LaunchArguments& arguments, const LaunchOptions& options,
                       uint64_t needed) const;

  Manifest manifest_;
  int processors_;
  std::unique_ptr<PlanCache> plans_;
};

}  // namespace tile
