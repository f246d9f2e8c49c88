// Gives each block the work of several neighbours, as one more axis of its tiles.
//
//   blocks(M): v = load(x[tid()]), f32[8]     blocks(cdiv(M, 512)): v = load(x[512 * tid() +: 512])
//              store(y[tid()], v - max(v))                          ... v - max(v, axis = 1)
//
// Layouts then give a short row to one warp or one thread, and read neighbouring columns together.
#pragma once

#include <optional>

#include "compiler/ir/ir.h"

namespace tile {

// Nothing if the blocks differ in their control flow, or in more than the rows that they pick.
std::optional<ir::Kernel> merge_blocks(const ir::Kernel& kernel, int axis, int count);

}  // namespace tile
