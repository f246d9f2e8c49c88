#include <array>

#include "compiler/check/builtins/builtin.h"
#include "compiler/check/values/conversions.h"
#include "compiler/check/values/expect.h"
#include "compiler/check/values/tiles.h"

namespace tile::check {
namespace {

// As `_sum_type` in stdlib/types.tile.
ScalarType accumulator_type(ScalarType operand) {
  if (byte_size(operand) >= 4) return operand;
  return is_float(operand) ? ScalarType::F32 : ScalarType::I32;
}

Number expect_matrix(const Call& call, const Operand& operand) {
  const Number tile = expect_tile(call.out, operand, call.what);
  if (tile.shape().size() == 2) return tile;
  throw wrong_kind(call.out, operand, call.what, "a tile with two axes")
      .note(tile.shape().size() == 1
                ? "make it a row with `t[new, :]` or a column with `t[:, new]`"
                : "for a batch, give each matrix a block or an iteration of a loop");
}

Value refuse_tf32(Call& call) {
  throw error("bad-precision", call.out.span, "`tf32` is a precision, not a type or a function")
      .note("write `matmul(a, b, precision = tf32)` on `f32` tiles");
}

bool asks_for_tf32(const Call& call, ScalarType operand) {
  const Operand& precision = call[3];
  if (precision.as<Absent>()) return false;
  const auto* function = precision.as<Function>();
  const bool tf32 = function && function->builtin && function->builtin->run == refuse_tf32;
  const auto* type = precision.as<ScalarType>();
  if (!tf32 && (!type || *type != ScalarType::F32))
    throw error("bad-precision", precision.span, "the precision is `f32` or `tf32`");
  return tf32 && operand == ScalarType::F32;
}

// The tensor cores multiply u8 by i8, and one 8-bit float by the other.
bool multiply_as_they_are(const Number& a, const Number& b) {
  const auto is_byte = [](ScalarType type) { return is_integer(type) && byte_size(type) == 1; };
  return !a.is_untyped() && !b.is_untyped() &&
         ((is_byte(a.type()) && is_byte(b.type())) || (is_float8(a.type()) && is_float8(b.type())));
}

Value matmul(Call& call) {
  Emitter& out = call.out;
  Numbers operands{expect_matrix(call, call[0]), expect_matrix(call, call[1])};
  if (!multiply_as_they_are(operands[0], operands[1])) operands = unify(out, operands);
  const Shape& a = operands[0].shape();
  const Shape& b = operands[1].shape();
  if (a[1] != b[0]) {
    throw error("shape-mismatch", out.span, "a {} matrix does not multiply a {} one", shape_text(a),
                shape_text(b))
        .note(call[0].span, "this has " + count_of(a[1], "column"))
        .note(call[1].span, fmt::format("this has {}{}", count_of(b[0], "row"),
                                        a[1] == b[1] ? "; `transpose` would make it fit" : ""));
  }
  const ir::Type result{accumulator_type(operands[0].type()), {a[0], b[1]}};
  const Number start = call[2].as<Absent>()
                           ? Number::integer(0)
                           : expect<Number>(out, call[2], call.what, "a scalar or a tile");
  const Number accumulator =
      broadcast(out, coerce(out, start, result.element, call[2].span), result.shape);
  return out.value(ir::OpKind::Matmul, {operands[0], operands[1], accumulator}, result,
                   ir::Product{.tf32 = asks_for_tf32(call, operands[0].type())});
}

constexpr auto kBuiltins = std::to_array<Builtin>({
    {"matmul", "a, b, acc?, precision?", matmul},
    {"tf32", "x", refuse_tf32},
});

}  // namespace

Builtins matrix_builtins() { return kBuiltins; }

}  // namespace tile::check
