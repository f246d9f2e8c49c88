// Takes what an operation needs out of an operand, or says why it is not there. `what` names the
// operation or its parameter, as in "`flip`" or "an index".
#pragma once

#include "compiler/check/values/emitter.h"

namespace tile::check {

CompileError wrong_kind(const Emitter& out, const Operand& operand, std::string_view what,
                        std::string_view wanted);
// With what makes it a run-time value.
CompileError not_compile_time(const Emitter& out, const Number& number, Span span,
                              std::string_view what);

bool is_tile(const Value& value);

template <typename T>
const T& expect(const Emitter& out, const Operand& operand, std::string_view what,
                std::string_view wanted) {
  if (const T* content = operand.as<T>()) return *content;
  throw wrong_kind(out, operand, what, wanted);
}

Number expect_scalar(const Emitter& out, const Operand& operand, std::string_view what);
// Its shape is known at compile time.
Number expect_tile(const Emitter& out, const Operand& operand, std::string_view what);
Number expect_integer(const Emitter& out, const Operand& operand,
                      std::string_view what);  // A scalar.
Number expect_integer_tile(const Emitter& out, const Operand& operand, std::string_view what);
Number expect_condition(const Emitter& out, const Operand& operand);
Numbers expect_integers(const Emitter& out, const Operand& operand,
                        std::string_view what);  // An array.

int64_t known_integer(const Emitter& out, const Operand& operand, std::string_view what);
// False if it was left out.
bool known_flag(const Emitter& out, const Operand& operand, std::string_view what);
// A positive size within the limit of a tile.
int64_t known_size(const Emitter& out, const Operand& operand);
// Such sizes, whose product is within the limit too.
Shape known_shape(const Emitter& out, const Operand& operand);
Shape known_shape(const Emitter& out, const Operands& sizes, Span span);

// Whether it is a run-time size alone, which can be the extent of a tile: see ir/rows.h.
bool is_size(const Number& number);
int64_t row_length_of(const Number& size);
// As the known_ ones, but such a size may be among them.
int64_t tile_length(const Emitter& out, const Operand& operand);
Shape tile_shape(const Emitter& out, const Operand& operand);
Shape tile_shape(const Emitter& out, const Operands& sizes, Span span);
// Throws if the shape has a run-time extent.
void expect_fixed(const Emitter& out, const Shape& shape, Span span, std::string_view what);
// A negative one counts from the end; one that was left out is the last.
int known_axis(const Emitter& out, const Operand& operand, size_t rank);

// A scalar of the type; 0 if it was left out.
Number expect_fill(Emitter& out, const Operand& operand, ScalarType type);

}  // namespace tile::check
