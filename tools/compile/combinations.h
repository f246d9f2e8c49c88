#pragma once

#include "compiler/check/check.h"

namespace tile {

// The bindings for each combination of the kernel's optional tensors, from all to none of them.
std::vector<Bindings> each_combination(const Program& program, const std::string& kernel,
                                       const Bindings& bindings);

}  // namespace tile
