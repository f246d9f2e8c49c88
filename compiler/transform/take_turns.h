// Puts atomics that may meet in an order that is the same at every launch. This is right for any
// kernel whose blocks wait only for earlier tickets, and can be slow.
//
//   atomic_add(s[i], v);        for round in 0..rounds {
//                                 if turn == round { atomic_add(s[i], v); }
//                               }
//
// The atomics become `in_order`, so a barrier parts each round from the next. Threads whose atomics
// go to different elements share a round. If those elements cannot be told beforehand, as in a
// varying loop, each thread has a round to itself.
//
// The kernel is normalized, and its tensors do not overlap.
#pragma once

#include <set>

#include "compiler/ir/ir.h"

namespace tile {

// Whether it is or holds a lane operation, which orders the atomics of a warp.
bool uses_lanes(const ir::Op& op);

// Leaves one block, or one thread of a kernel without blocks, which does the work of all.
void run_blocks_in_turn(ir::Kernel& kernel);
// Orders each block's atomics on those buffers.
void run_threads_in_turn(ir::Kernel& kernel, const std::set<int>& buffers);

}  // namespace tile
