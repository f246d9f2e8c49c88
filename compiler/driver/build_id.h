#pragma once

#include <string>

namespace tile {

// The linker's digest of the program or library that holds the compiler; empty if it has none.
const std::string& build_id();

}  // namespace tile
