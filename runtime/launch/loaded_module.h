#pragma once

#include "runtime/launch/arguments.h"

namespace tile {

struct LaunchOptions {
  void* stream = nullptr;  // A CUstream. CPU launches are done when they return.
  // The device's address of a ReportHeader and its records, for a kernel that `has_reports`.
  uint64_t report = 0;
};

// Compiled kernels, ready to run on one device. Any number of threads may launch at once.
class LoadedModule {
 public:
  virtual ~LoadedModule() = default;
  LoadedModule(const LoadedModule&) = delete;
  LoadedModule& operator=(const LoadedModule&) = delete;

  const Manifest& manifest() const { return manifest_; }
  // `kernel` indexes the manifest's kernels.
  void launch(int kernel, const LaunchArguments& arguments,
              const LaunchOptions& options = {}) const;

 protected:
  struct EntryLaunch {
    int kernel;
    int entry;
    int64_t blocks;
    std::span<uint64_t> words;               // The entry's arguments.
    std::span<const LaunchArgument> values;  // The kernel's.
    void* stream;
  };

  LoadedModule(Manifest manifest, int processors);
  virtual void launch_entry(const EntryLaunch& launch) const = 0;

 private:
  Manifest manifest_;
  int processors_;
};

}  // namespace tile
