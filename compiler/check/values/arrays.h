// The shapes of arrays. A tile in an array counts as one element.
#pragma once

#include <functional>

#include "compiler/check/values/emitter.h"

namespace tile::check {

// Throws past the limits.
void check_array_shape(const Emitter& out, const Shape& shape);
// Brings the elements to one type, and to one shape if any is a tile. With no axes it is a number.
Value make_array(Emitter& out, const Shape& shape, Numbers elements);
// Of numbers, or of arrays of one shape, which become its rows.
Value array_of_rows(Emitter& out, const Operands& rows);
std::vector<Value> rows_of(const Array& array);
// A number has no axes here.
Shape array_shape(const Value& value);

// The elements of a number or an array, broadcast to the shape.
Numbers elements_for(const Operand& operand, const Shape& shape);
// For each line along the axis, where its elements lie in row-major order.
std::vector<std::vector<size_t>> lines_along(const Shape& shape, int axis);
// Replaces each line along the axis by one of that length.
Array change_lines(const Array& array, int axis, int64_t length,
                   const std::function<Numbers(const Numbers&)>& change);

Value permute(Emitter& out, const Array& array, const ir::Axes& order);
Value concat(Emitter& out, const Operands& arrays, int axis);
// Of matrices and vectors.
Value multiply(Emitter& out, const Operand& a, const Operand& b);

}  // namespace tile::check
