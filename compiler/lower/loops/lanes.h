// The elements of a tile that one vector holds, and the loops that take a tile a vector at a time.
//
// A vector holds a box of the tile: a part of a long row, or several short rows. For a [100, 3]:
//
//   for row in 0..100 step 5:   15 lanes of 16, at (row + [0 0 0 1 1 1 ...], 0 + [0 1 2 0 1 2 ...])
//
// The lanes' offsets are known at compile time. So they survive broadcasts, flips and slices, and a
// read of nearby elements is one load and one shuffle.
#pragma once

#include "compiler/lower/llvm_values.h"

namespace tile::lower {

// It is the same on every CPU, which therefore all add a sum's terms in one order. LLVM splits
// vectors that are wider than the machine's.
constexpr int kLanes = 16;

using Offsets = llvm::SmallVector<int64_t, kLanes>;

struct Coordinate {
  llvm::Value* base;  // An i64, or after a Gather a vector of them.
  Offsets offsets;    // One for each lane that is in use.

  bool varies() const;
};

struct Lanes {
  // One lane, at the first element.
  Lanes(Builder& builder, size_t rank);

  // Each lane becomes `length` lanes, which lie along the axis from `base` on.
  Lanes along(int axis, llvm::Value* base, int64_t length) const;
  Coordinate zero() const;
  // Which lanes are in use, or null if all are.
  llvm::Value* used() const;

  llvm::SmallVector<Coordinate, 4> axes;
  int count = 1;
  int width = 1;  // Of its vectors: a power of two. The spare lanes hold garbage, but never poison.
  Builder* builder;
};

// A value that is the same in every lane stays a scalar until it meets a vector.
llvm::Value* spread(Builder& builder, llvm::Value* value, int width);
// The coordinate of each lane, as an i64.
llvm::Value* value_of(const Lanes& lanes, const Coordinate& coordinate);
// A constant vector of a bool for each lane.
llvm::Value* lanes_where(Builder& builder, int width, llvm::function_ref<bool(int)> holds);

// The extents of a vector's box: at most `most` elements, along the last of these axes.
Shape box_for(const Shape& shape, const ir::Axes& axes, int64_t most);
ir::Axes all_axes(const Shape& shape);

using Visitor = std::function<Items(const Lanes& lanes, const Items& carried)>;

// Emits loops that visit each box along these axes, in row-major order, from `outer`. The last box
// along an axis may be shorter. Gives what the last visit gave.
Items fold_boxes(Lanes outer, const Shape& shape, const ir::Axes& axes, const Shape& box,
                 const Items& initial, const Visitor& visit);
void for_each_box(const Lanes& outer, const Shape& shape, const ir::Axes& axes, const Shape& box,
                  const std::function<void(const Lanes&)>& visit);
// Over the whole tile.
void for_each_vector(Builder& builder, const Shape& shape, int64_t most_lanes,
                     const std::function<void(const Lanes&)>& visit);

// Visits the whole parts of 0..extent in a loop, and then the rest.
Items fold_parts(
    Builder& builder, int64_t extent, int64_t part, const Items& initial,
    const std::function<Items(llvm::Value* start, int64_t length, const Items&)>& visit);
void for_each_part(Builder& builder, int64_t extent, int64_t part,
                   const std::function<void(llvm::Value* start, int64_t length)>& visit);

}  // namespace tile::lower
