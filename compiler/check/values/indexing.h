// `x[...]` on tensors, windows, tiles and arrays.
#pragma once

#include "compiler/check/values/emitter.h"

namespace tile::check {

struct Subscript {
  ast::Subscript::Kind kind;
  Span span;
  Operand first;  // Either may be Absent.
  Operand second;
};

using Subscripts = std::vector<Subscript>;

// A tensor's element comes back as a view of rank 0, which the caller reads or writes.
Value index_value(Emitter& out, const Operand& base, Subscripts subscripts);

// For --check, reports an element of a tile or an array that is out of range. Those of tensors are
// checked when their accesses are lowered.
void check_indices(Emitter& out, const Operand& base, const Subscripts& subscripts);

// The array with the element at `index` replaced; unchanged if it has no such element.
Array with_element(Emitter& out, Array array, const Operand& index, const Operand& element);

}  // namespace tile::check
