// Run-time rows: tiles with one extent that only the launch knows, as `load(x[row])` has.
//
// In a shape, a length that no tile can have stands for each run-time size. Only the checker and
// Kernel::with_rows have such shapes. transform/bind_rows.h and transform/loop_rows.h remove them.
#pragma once

#include <algorithm>

#include "compiler/layout/layout.h"

namespace tile::ir {

constexpr int64_t kFirstRowLength = int64_t{1} << 40;

// `size` is an index into Kernel::sizes.
constexpr int64_t row_length(int size) { return kFirstRowLength + size; }
constexpr bool is_row_length(int64_t length) { return length >= kFirstRowLength; }
constexpr int size_of_row(int64_t length) { return static_cast<int>(length - kFirstRowLength); }

inline bool is_row(const Shape& shape) { return std::ranges::any_of(shape, is_row_length); }

// With 1 for each run-time extent.
inline Shape fixed_part(Shape shape) {
  std::ranges::replace_if(shape, is_row_length, 1);
  return shape;
}

}  // namespace tile::ir
