// How a number gets another element type.
#pragma once

#include "compiler/check/values/emitter.h"

namespace tile::check {

// Whether the conversion loses nothing, and so is implicit.
bool widens(ScalarType from, ScalarType to);
// Whether `coerce` would take the number's kind; a literal may still be too large.
bool converts_implicitly(const Number& number, ScalarType type);

// Gives a literal the type that it has with no context. A wider one still gets its exact value.
Number settle(const Number& number, Span span);
// The same in the type of other numbers that are all of literals: an i32 may become an f32.
Number settle_as(Emitter& out, const Number& number, ScalarType type, Span span);
// The implicit conversion. Throws at `span` if it might lose something.
Number coerce(Emitter& out, const Number& number, ScalarType type, Span span);
// The same, to the type of `old`, which it replaces. Where both are of literals, the result is too.
Number coerce_like(Emitter& out, const Number& number, const Number& old, Span span);
// The conversion `T(x)`.
Number cast(Emitter& out, const Number& number, ScalarType type);
// Of an integer, to i32 or i64, so that a position outside the new range stays outside any tensor.
Number saturate(Emitter& out, const Number& number, ScalarType type);

// "wraps what is outside 0 to 255". A message that advises a conversion must say this too.
std::string loss_of(ScalarType from, ScalarType to);

// The type of one of the numbers that all the others convert to. Throws if there is none.
ScalarType common_type(const Numbers& numbers, Span span);
// As the elements of an array: of one type, or all literals of one kind.
Numbers unify(Emitter& out, Numbers numbers);

// Whether it is integer arithmetic on literals, such as `1 << n`, whose value may not fit a narrow
// type beside it. `~` makes a mask, which has the width of that type.
bool is_literal_arithmetic(const Number& number);

// The same number as a float literal. Throws at `span` if it comes from an integer division.
Literal as_float(const Literal& literal, Span span);

}  // namespace tile::check
