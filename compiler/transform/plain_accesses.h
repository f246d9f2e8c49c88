// Puts loads and stores in place of atomic adds and exchanges, where no two of them can meet.
#pragma once

#include "compiler/ir/ir.h"

namespace tile {

struct PlainRequest {
  int buffer;
  ScalarType type;      // That of the tensor in memory. The atomics have its wide type.
  bool starts_as_zero;  // Then nothing is read.
  bool is_constant;     // Then nothing is written.
};

// The kernel is normalized, and each exchange stores zero. Changes nothing, and gives false, if two
// of the accesses to the buffer may meet.
bool make_plain(ir::Kernel& kernel, const PlainRequest& request);

}  // namespace tile
