// Puts loads and stores in place of atomic adds and exchanges, where no two of them can meet.
#pragma once

#include "compiler/ir/builder.h"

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

// Gives a bool of the host's: whether the plain stores to the buffer leave no element out. If its
// one store is in a branch, the other side may now store zeros, so that they do not.
ir::Value* store_everywhere(ir::Kernel& kernel, int buffer, ir::Builder& host);

}  // namespace tile
