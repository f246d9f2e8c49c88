// Repeats an op on a chunk of its row, which has a fixed length and may reach past the row's end.
// What lies past the end is not read, not written, and left out of reductions and scans.
#pragma once

#include <map>

#include "compiler/ir/builder.h"

namespace tile {

// The axes that are taken in chunks.
class Rows {
 public:
  // Every run-time row. It adds their extents to the top of the kernel.
  explicit Rows(ir::Kernel& kernel);
  // Every axis of this compile-time length.
  Rows(ir::Kernel& kernel, int64_t length);

  int axis_in(const Shape& shape) const;  // -1 if it has none.
  // A row among the op's operands and results, or null.
  const ir::Value* row_of(const ir::Op& op) const;
  // Of the index type.
  ir::Value* extent_of(const Shape& row) const { return extents_.at(row[axis_in(row)]); }
  const std::map<int64_t, ir::Value*>& extents() const { return extents_; }

  bool reduces_row(const ir::Op& op) const;
  // For an op that goes along its row: 1 if each element needs those before it, and -1 if those
  // after it. Otherwise 0.
  int direction_of(const ir::Op& op) const;
  // True too of an op without rows.
  bool can_take_in_chunks(const ir::Op& op) const;

 private:
  std::map<int64_t, ir::Value*> extents_;  // By their lengths in shapes.
};

class RowChunk {
 public:
  // `offset` has the index type. With `differentiated`, no gradient comes from past the end.
  RowChunk(const Rows& rows, int64_t length, ir::Value* offset, bool differentiated = false)
      : rows_(rows), length_(length), offset_(offset), differentiated_(differentiated) {}

  void copy(const ir::Op& op, ir::Builder& out);
  // Copies it as it is, but for its shapes.
  ir::Op& plain_copy(const ir::Op& op, const ir::Builder& out);
  void define(const ir::Op& op, const ir::Values& results);

  Shape shape_of(Shape row) const;
  // Its chunk, with `filler` past the row's end.
  ir::Value* masked(ir::Value* row, ir::Value* filler, const ir::Builder& out) const;
  // How many of the row's elements lie from the chunk's start on, as an i32.
  ir::Value* remaining(const Shape& row, const ir::Builder& out) const;

  ir::ValueMap values;  // The chunk of each row that has been copied.

 private:
  ir::Value* is_inside(const Shape& row, bool flipped, const ir::Builder& out) const;
  void copy_access(const ir::Op& op, const ir::Builder& out);
  void copy_map(const ir::Op& op, ir::Builder& out);
  void copy_combination(const ir::Op& op, ir::Builder& out);
  void copy_spreading(const ir::Op& op, ir::Builder& out);

  const Rows& rows_;
  int64_t length_;
  ir::Value* offset_;
  bool differentiated_;
};

ir::Values select(ir::Value* condition, const ir::Values& a, const ir::Values& b,
                  const ir::Builder& out);
// Applies the function of a Reduce or a Scan to scalars, or to tiles element by element.
ir::Values combine(const ir::Op& op, const ir::Values& left, const ir::Values& right,
                   ir::Builder& out);

}  // namespace tile
