#pragma once

#include "compiler/driver/tuning_store.h"
#include "tools/run/ready_kernel.h"

namespace tile {

// A source's kernel with the winner of --tune, or else the remembered choice, or else its defaults.
// Its arguments are as they were given, whatever has run on the way. `check_interface` may refuse
// the kernel before any data is read.
std::unique_ptr<ReadyKernel> prepare_tuned(
    Compilation& compilation, const std::string& kernel, const RunSetting& setting,
    const Console& console, const std::function<void(const KernelManifest&)>& check_interface);

struct Tuning {
  WrittenChoice winner;  // Empty if the kernel has nothing to tune.
  double seconds = 0;
  std::string why_forgotten;  // Empty if it is remembered.
};

// The search of --tune alone. If no combination can run, it throws what stopped the first.
Tuning tune_kernel(Compilation& compilation, const std::string& kernel, const RunSetting& setting,
                   const Console& console,
                   const std::function<void(const KernelManifest&)>& check_interface);

}  // namespace tile
