// How a number gets another element type.
#pragma once

#include "compiler/check/values/emitter.h"

namespace tile::check {

// Whether the conversion loses nothing, and so is implicit.
bool widens(ScalarType from, ScalarType to);
// Whether `coerce` would take the number's kind; a literal may still be too large.
bool converts_implicitly(const Number& number, ScalarType type);

// Gives a literal the type that it has with no context.
Number settle(const Number& number, Span span);
// The implicit conversion. Throws at `span` if it might lose something.
Number coerce(Emitter& out, const Number& number, ScalarType type, Span span);
// The conversion `T(x)`.
Number cast(Emitter& out, const Number& number, ScalarType type);
// Of an integer, to i32 or i64, so that a position outside the new range stays outside any tensor.
Number saturate(Emitter& out, const Number& number, ScalarType type);

// The type of one of the numbers that all the others convert to. Throws if there is none.
ScalarType common_type(const Numbers& numbers, Span span);
// As the elements of an array: of one type, or all literals of one kind.
Numbers unify(Emitter& out, Numbers numbers);

// The same number as a float literal. Throws at `span` if it comes from an integer division.
Literal as_float(const Literal& literal, Span span);

}  // namespace tile::check
