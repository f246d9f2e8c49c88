// `x[...]` on tensors, windows, tiles and arrays.
#pragma once

#include "compiler/check/values/emitter.h"

namespace tile::check {

struct Subscript {
  ast::Subscript::Kind kind;
  Span span;
  Operand first;  // Either may be Absent.
  Operand second;
  Operand step = {Absent{}, {}};
};

using Subscripts = std::vector<Subscript>;

// A tensor's element comes back as a view of rank 0, which the caller reads or writes.
Value index_value(Emitter& out, const Operand& base, Subscripts subscripts);

// For --check, reports an element of a tile or an array that is out of range. Those of tensors are
// checked when their accesses are lowered.
void check_indices(Emitter& out, const Operand& base, const Subscripts& subscripts);

// An array, a tile or a tuple with that part replaced. What lies outside it is dropped.
Value with_part(Emitter& out, const Operand& base, Subscripts subscripts, const Operand& part);

// The elements of a view of compile-time shape, as views of rank 0, and that shape.
std::pair<std::vector<View>, Shape> elements_of(Emitter& out, const Operand& view);

}  // namespace tile::check
