#pragma once

#include "tools/run/ready_kernel.h"

namespace tile {

// A source's kernel with the winner of --tune, or else the remembered choice, or else its defaults.
// Its arguments are as they were given, whatever has run on the way. `check_interface` may refuse
// the kernel before any data is read.
std::unique_ptr<ReadyKernel> prepare_tuned(
    Compilation& compilation, const std::string& kernel, const RunSetting& setting,
    const Console& console, const std::function<void(const KernelManifest&)>& check_interface);

}  // namespace tile
