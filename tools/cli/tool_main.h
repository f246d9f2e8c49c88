#pragma once

#include <vector>

#include "tools/cli/console.h"

namespace tile {

// A whole tool but for its process, so that tests can run it in theirs. It gives an ExitStatus.
using Tool = int (*)(const std::vector<std::string>& arguments, Console& console);

// Runs a tool on the standard streams, and makes sure that no fault ends in a signal.
int tool_main(Tool tool, int argc, char** argv);

// A signal's handler, which removes partial files and then lets the signal end the process.
void end_without_litter(int signal);

}  // namespace tile
