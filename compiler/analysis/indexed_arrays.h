// Finds the arrays that a thread indexes at run time.
//
// The IR has only an array's elements. A read is a tree of selects on the index's bits, and a write
// is a select for each element:
//
//   a[i]        select(u32(i) < 2, select(i & 1 != 0, a1, a0), 0)
//   a[i] = x    a0' = select(i == 0, x, a0); a1' = select(i == 1, x, a1)
//
// Reads and writes are found exactly. Which values are versions of one element is a good guess.
#pragma once

#include "compiler/ir/query.h"

namespace tile {

struct IndexedArrays {
  struct Array {
    ScalarType element;
    size_t length = 0;
    Span span;
  };
  struct Read {
    size_t array = 0;
    ir::Value* index = nullptr;  // A u32. Outside the array, the op ignores its tree.
    ir::Values elements;
  };
  // An element is null if its new version is not needed, or is the same as its old one.
  struct Write {
    size_t array = 0;
    ir::Value* index = nullptr;
    ir::Value* value = nullptr;
    ir::Values before = {};
    ir::Values after = {};
  };
  struct Element {
    size_t array;
    size_t index;
    size_t doubt;  // Of two values that seem to be one element at once, the lesser is.
  };

  // Only those of more than `longest_ignored` elements, whose indexing is repeated by a loop.
  IndexedArrays(const ir::Kernel& kernel, size_t longest_ignored);

  std::vector<Array> arrays;
  std::unordered_map<const ir::Op*, Read> reads;    // By their last select.
  std::unordered_map<const ir::Op*, Write> writes;  // By their first.
  std::unordered_map<const ir::Value*, Element> versions;
};

}  // namespace tile
