// Loads and stores in place of the sweep's atomics.
#pragma once

#include <set>

#include "compiler/ir/ir.h"

namespace tile::gradient {

struct PlainRequest {
  int buffer;
  ScalarType type;      // That of the gradient in memory.
  bool starts_as_zero;  // Then nothing is read.
  bool is_constant;     // Then nothing is written.
};

// Changes nothing, and gives false, if two of the accesses to the gradient may meet.
bool make_plain(ir::Kernel& kernel, const PlainRequest& request);

// Moves a seed's load up to the kernel's own, so that they wait for memory together.
void load_early(ir::Kernel& kernel, const std::set<int>& seeds);

}  // namespace tile::gradient
