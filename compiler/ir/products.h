// The IR's attributes for matrix products, and for the shared memory that feeds them.
#pragma once

#include <cstdint>

#include "compiler/layout/shared_tile.h"
#include "runtime/abi/scalar.h"

namespace tile::ir {

// Who carries out one matrix instruction: a warp (mma.sync) or four (wgmma).
enum class MatrixUnit : uint8_t { None, Warp, Warpgroup };

struct Product {
  bool tf32 = false;  // The f32 operands may be cut to 10 bits.

  // The rest is made by passes.
  struct Operand {
    int buffer = -1;             // Its staging buffer; -1 if it is in registers.
    bool depth_is_inner = true;  // Whether the buffer's rows run along the axis that is summed.
    bool operator==(const Operand&) const = default;
  };
  MatrixUnit unit = MatrixUnit::None;
  ScalarType element = ScalarType::F32;
  ScalarType b_element = ScalarType::F32;  // It differs only between the 8-bit types.
  int64_t depth = 0;
  // The units share out the result as a grid of this many rows and columns.
  int unit_rows = 1;
  int unit_columns = 1;
  Operand a = {};
  Operand b = {};
  bool overlapped = false;  // Other work lies between it and its Await.

  bool operator==(const Product&) const = default;
};

// How a staging buffer is filled.
enum class Feed : uint8_t {
  Threads,    // By Stage, from registers.
  AsyncCopy,  // By Fetch, in every thread (cp.async), some iterations ahead of its use.
  Bulk,       // By Fetch, in the producer's one thread (TMA), as far ahead as there is room.
  Outgoing,   // By Send, which then copies it out (TMA). Each warp has slots of its own.
};

// A ring of slots, each one SharedTile, that are filled, opened and released in turn.
struct Staging {
  Feed feed = Feed::Threads;
  SharedTile tile;
  int tensor = -1;  // The buffer that Fetch reads or Send writes.
  int slots = 1;
  bool read_by_warps = false;  // With ldmatrix, rather than by wgmma alone.
  bool multicast = false;      // The blocks of the cluster each fetch a part for all.
  int64_t barriers = 0;  // Bulk: the offset of an mbarrier "full" for each slot, then of "empty".
};

// The kernel's `hint` clause. 0 leaves a choice to the compiler.
struct Hints {
  int stages = 0;
  int cluster = 0;
  int occupancy = 0;
  // Not the user's: an adjoint holds about this many times as many tiles at once as other kernels.
  int crowding = 1;
};

}  // namespace tile::ir
