// On a CPU, a block whose threads need not be seen is one thread, and its tiles have no layouts.
// Each is either stored, in the block's memory, or fused into the loops that use it:
//
//   %x: f32[64, 64] = load x[...] <scratch_bytes = 16384>   stored: it is `x` itself, if it can be
//   %e: f32[64, 64] = exp %x                                fused
//   %s: f32[64, 64] = exchange %e <scratch_bytes = 16384>   stored: a loop computes `exp` here
//   %t: f32[64, 1] = reduce %s <scratch_bytes = 256>        stored
//
// The kind of a tile's op says which. These are the rules that the passes and the lowering share.
#pragma once

#include <optional>

#include "compiler/ir/scheduled.h"

namespace tile {

// Stored tiles start on cache lines.
constexpr int64_t kTileAlignment = 64;
// Shorter rows share a vector with their neighbours.
constexpr int64_t kShortestLongRow = 9;

// Whether nothing in the kernel tells its block's threads apart.
bool hides_its_threads(const ir::Kernel& kernel);

// Whether the op has no code of its own, and its users compute the elements that they want.
bool is_fused(const ir::Op& op);
// The last axis that is longer than 1, or else the last.
int row_axis(const Shape& shape);
int64_t stored_bytes(const ir::Type& type);

// Whether the op's tile may stay in its tensor with rows that are any distance apart.
bool may_have_gaps(const ir::Op& access);
// Of a Reshape: it only adds and drops axes of size 1.
bool keeps_axes(const ir::Op& reshape);
// Of a Slice: its origin is known, and it needs no fill.
bool is_inner_part(const ir::Op& slice);
// Of a Permute whose long rows become long columns: the result's axis along which they then lie.
std::optional<int> axis_of_old_rows(const ir::Op& op);

}  // namespace tile
