#pragma once

#include <vector>

#include "tools/cli/console.h"

namespace tile {

// A whole tool but for its process, so that tests can run it in theirs. It gives an ExitStatus.
using Tool = int (*)(const std::vector<std::string>& arguments, Console& console);

// Runs a tool on the standard streams, and makes sure that no fault ends in a signal.
int tool_main(Tool tool, int argc, char** argv);

}  // namespace tile
