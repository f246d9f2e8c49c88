#pragma once

#include "compiler/check/check.h"

namespace tile {

// The main file, then each one that it imports but for the standard library's.
std::vector<const SourceFile*> user_sources(const Program& program);

}  // namespace tile
