#pragma once

#include <vector>

#include "compiler/driver/compilation.h"
#include "tools/cli/console.h"
#include "tools/cli/options.h"

namespace tile {

int tilec(const std::vector<std::string>& arguments, Console& console);

// What tilec generates for these options. It writes no file.
Generated generate_as_tilec(Compilation& compilation, const CompileOptions& options);

}  // namespace tile
