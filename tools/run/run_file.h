#pragma once

#include "compiler/driver/device.h"
#include "tools/cli/console.h"
#include "tools/cli/options.h"

namespace tile {

Device open_device(const DeviceChoice& choice, const Arch* arch);

// Runs one kernel of a .tile or .ptx file, then saves or prints its results.
void run_file(const RunOptions& options, const Console& console);

}  // namespace tile
