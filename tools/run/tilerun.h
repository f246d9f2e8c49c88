#pragma once

#include <vector>

#include "tools/cli/console.h"

namespace tile {

int tilerun(const std::vector<std::string>& arguments, Console& console);

}  // namespace tile
