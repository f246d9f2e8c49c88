// A tape is a new tensor parameter, with a slot for a value each time that it is made. Through it
// one launch hands the value to another.
//
//   block (i, j), with a tile of x[i * 128 +: 128, j * 64 +: 64]:  tape[i * 128 +: 128, j * 64 +:
//   64] thread i, in iteration t, with a scalar:                       tape[t * threads + i]
//
// As in the first case, it is laid out as the tensors around it are, so that a reader may take
// other windows than the writer did.
#pragma once

#include "compiler/analysis/affine.h"
#include "compiler/analysis/tile_axes.h"
#include "compiler/ir/builder.h"

namespace tile {

struct Tape {
  ir::Address slot;
  ir::Type type;
  bool per_thread = false;

  void write(const ir::Builder& out, ir::Value* value) const;
  ir::Value* read(const ir::Builder& out) const;
};

// Adds a tensor parameter with those extents, which the builder's place can see. Gives its buffer.
int declare_tensor(const ir::Builder& out, const std::string& name, ScalarType element,
                   Permission permission, const ir::Values& extents);

class Tapes {
 public:
  // The kernel is normalized, and its uniformity analyzed. It may gain ops, but no loops.
  explicit Tapes(ir::Kernel& kernel);

  const ir::Nesting& nesting() const { return nesting_; }
  // Not if the host cannot tell how often it is made, as in a `while` loop.
  bool can_hold(const ir::Value* value) const;
  // The builder's place is in the value's own region.
  Tape declare(const ir::Builder& out, const ir::Value* value);
  // Declares one, and writes an op's result to it where that is made. Gives its buffer.
  int record(ir::Value* result);

 private:
  // One of the indices that together tell the slot.
  struct Counter {
    ir::Value* index;
    ir::Value* count;  // An i64 of the host's.
  };

  std::vector<Counter> counters_of(const ir::Builder& out, const ir::Builder& host,
                                   const ir::Value* value, bool per_thread) const;
  bool counts_windows(const ir::Value* index, const ir::Value* tile, int axis) const;

  ir::Kernel& kernel_;
  ir::Nesting nesting_;
  TileAxes axes_;
  std::map<TileAxes::Axis, std::vector<Affine>> windows_;  // Their origins.
};

// An i64 in the index type. One that does not fit is cut short, and is then not addressable.
ir::Value* as_extent(const ir::Builder& out, ir::Value* count);
ir::Value* is_addressable(const ir::Builder& out, const ir::Values& extents);
void require_addressable(const ir::Builder& out, const ir::Values& extents);

}  // namespace tile
