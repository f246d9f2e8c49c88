#pragma once

#include "tools/cli/console.h"
#include "tools/cli/options.h"

namespace tile {

// `tilerun -e`.
void run_statements(const RunOptions& options, Console& console);

// Gives an ExitStatus: through a pipe, the worst of the entries'.
int run_repl(const RunOptions& options, Console& console);

}  // namespace tile
