#pragma once

#include "tools/cli/console.h"
#include "tools/cli/options.h"

namespace tile {

// `tilec --format`. A file that fails stays as it was, and the others are still formatted. Gives an
// ExitStatus.
int format_files(const CompileOptions& options, const Console& console);

}  // namespace tile
