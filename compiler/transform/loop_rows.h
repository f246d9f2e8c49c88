// Takes rows of any length a chunk at a time. Each reduction along a row becomes a loop, and so
// does each run of stores. Every loop loads and computes again what it needs.
//
//   let v = load(r) + load(x);      for each chunk: s += sum(load(r) + load(x))
//   store(r, v);                    for each chunk: v = load(r) + load(x)
//   store(y, v / sum(v));                           store(r, v); store(y, v / s)
//
// A store waits as long as it can, as the first does here, so that the loads still find their
// values.
#pragma once

#include <functional>

#include "compiler/ir/ir.h"

namespace tile {

// For run-time rows. It throws a CompileError for a use that needs a row whole.
void loop_rows(ir::Kernel& kernel, bool differentiated);

// For the axes of one compile-time length. `are_apart` tells whether two buffers are sure to be.
// After false, the kernel is of no use.
bool loop_long_rows(ir::Kernel& kernel, int64_t length,
                    const std::function<bool(int, int)>& are_apart);

}  // namespace tile
