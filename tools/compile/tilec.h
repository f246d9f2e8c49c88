#pragma once

#include <vector>

#include "tools/cli/console.h"

namespace tile {

int tilec(const std::vector<std::string>& arguments, Console& console);

}  // namespace tile
