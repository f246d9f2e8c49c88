#pragma once

#include <vector>

#include "compiler/diagnostics/diagnostic.h"

namespace tile {

class Program;

// The checker never sees a function that is not called, or a compile-time branch that is not taken.
// This warns of the names in the user's files that can mean nothing, whatever their scope.
std::vector<Diagnostic> unknown_names(const Program& program);

}  // namespace tile
