#pragma once

#include "compiler/check/check.h"
#include "compiler/driver/device.h"
#include "tools/cli/console.h"
#include "tools/cli/options.h"

namespace tile {

Device open_device(const DeviceChoice& choice, const Arch* arch);

// Gives the kernel that the options choose, and moves what is fixed at compile time from their
// values to their defines.
std::string settle_run(const Program& program, RunOptions& options);

// As `run_file`, for a source. Its text is read from the file if there is none.
void run_source(RunOptions options, const std::optional<std::string>& text, const Console& console);

// Runs one kernel of a .tile or .ptx file, then saves or prints its results.
void run_file(const RunOptions& options, const Console& console);

}  // namespace tile
