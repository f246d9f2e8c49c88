#pragma once

#include "tools/cli/console.h"

namespace tile {

// The compiler developer's tool: it runs passes on one kernel, and prints its IR.
int tile_opt(const std::vector<std::string>& arguments, Console& console);

}  // namespace tile
