// The layouts in which the tensor cores take and give matrices.
#pragma once

#include "compiler/ir/ir.h"

namespace tile {

constexpr int kWarpgroupSize = 128;
// One instruction: a warp's rows, the columns of one fragment, and the depth in bytes.
constexpr int kFragmentRows = 16;
constexpr int kFragmentColumns = 8;
constexpr int kDepthBytes = 32;
constexpr int kWarpgroupRows = 64;
constexpr int kMostWarpgroupColumns = 256;

// The most that each thread can start with, in a block of so many and a producer warpgroup.
constexpr int registers_with_producer(int64_t threads) {
  constexpr int kRegistersOfProcessor = 64 * 1024;
  return static_cast<int>(kRegistersOfProcessor / (threads + kWarpgroupSize) / 8 * 8);
}

// A thread's items run through the fragments of a row of fragments, four items each, then down.
Layout accumulator_layout(const ir::Product& product, const Shape& result);

// Of the left operand in registers. For 16-bit elements and one column of units it is an
// accumulator's layout, so one product can feed the next with no exchange.
Layout left_operand_layout(const ir::Product& product, int64_t rows);

}  // namespace tile
