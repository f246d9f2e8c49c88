#include "compiler/check/values/arithmetic.h"

#include <algorithm>

#include "compiler/check/values/arrays.h"
#include "compiler/check/values/conversions.h"
#include "compiler/check/values/expect.h"
#include "compiler/check/values/literals.h"
#include "compiler/check/values/structure.h"
#include "compiler/check/values/tiles.h"

namespace tile::check {
namespace {

using enum ScalarOp;

void check_domain(const Emitter& out, ScalarOp op, ScalarType type) {
  const Domain domain = info(op).domain;
  if (in_domain(domain, type)) return;
  const bool wants_floats = domain == Domain::Float;
  CompileError failure = error("wrong-element-type", out.span, "this operation takes {}, not `{}`",
                               wants_floats               ? "floats"
                               : domain == Domain::Number ? "numbers"
                                                          : "integers",
                               name_of(type));
  const ScalarType advised = wants_floats ? ScalarType::F32 : ScalarType::I32;
  failure.note(
      fmt::format("convert first: `{}(x)`, which {}", name_of(advised), loss_of(type, advised)));
  if (!is_float(type)) throw CompileError(failure);
  throw failure.note(
      fmt::format("`bitcast({}, x)` gives the bits", name_of(unsigned_type(byte_size(type)))));
}

// An 8-bit float can be an operand only beside a wider float, to which it converts.
void check_float8(const Emitter& out, ScalarOp op, const Numbers& operands) {
  if (op == Select || !in_domain(info(op).domain, ScalarType::F32)) return;
  const auto narrow = std::ranges::find_if(operands, is_float8, &Number::type);
  const auto is_wider = [](const Number& operand) {
    return !operand.is_untyped() && is_float(operand.type()) && !is_float8(operand.type());
  };
  if (narrow == operands.end() || std::ranges::any_of(operands, is_wider)) return;
  throw error("storage-only-type", out.span,
              "`{}` is for storage and `matmul`: it has no arithmetic or comparisons",
              name_of(narrow->type()))
      .note("convert first: `f32(x)`, which loses nothing");
}

// Gives the result's type.
ScalarType convert_operands(Emitter& out, ScalarOp op, Numbers& operands) {
  check_float8(out, op, operands);
  if (op == Shl || op == Shr) {
    if (operands[1].literal())
      operands[1] =
          is_float(operands[1].type()) ? operands[1] : saturate(out, operands[1], ScalarType::I32);
    for (Number& operand : operands) {
      operand = settle(operand, out.span);
      check_domain(out, op, operand.type());
    }
    return operands[0].type();
  }
  const auto first = operands.begin() + (op == Select ? 1 : 0);
  const ScalarType type = common_type({first, operands.end()}, out.span);
  check_domain(out, op, type);
  if (op == Select) operands[0] = coerce(out, operands[0], ScalarType::Bool, out.span);
  const bool has_context = is_comparison(op) || !std::all_of(first, operands.end(),
                                                             std::mem_fn(&Number::is_of_literals));
  std::transform(first, operands.end(), first, [&](const Number& operand) {
    return (has_context ? coerce : settle_as)(out, operand, type, out.span).without_recipe();
  });
  return is_comparison(op) ? ScalarType::Bool : type;
}

// In `byte < 1 << n`, the right side may not fit a u8. These ops, unlike `+` and `&`, see more of
// an operand than its low bits, so they work in a type that holds both.
std::optional<Number> compute_widely(Emitter& out, ScalarOp op, const Numbers& operands) {
  const bool divides = op == Div || op == Rem;
  if (!is_comparison(op) && op != Min && op != Max && !divides) return std::nullopt;
  const auto typed = std::ranges::find(operands, false, &Number::is_untyped);
  if (typed == operands.end() || !is_integer(typed->type())) return std::nullopt;
  const bool is_narrow = byte_size(typed->type()) < 4;
  // A u32 divided in 64 bits would be slow, and `x / (1 << 32)` and `x % (1 << 32)` are right.
  if (!is_narrow && (typed->type() != ScalarType::U32 || divides)) return std::nullopt;
  if (std::ranges::none_of(operands, is_literal_arithmetic)) return std::nullopt;
  Numbers wide;
  for (const Number& operand : operands)
    wide.push_back(coerce(out, operand, is_narrow ? ScalarType::I32 : ScalarType::I64, out.span));
  const Number result = compute(out, op, std::move(wide));
  return is_comparison(op) ? result : cast(out, result, typed->type());
}

// `a / D` is defined for a D of 0, so that `where(D == 0, 1, a / D)` can be written.
void check_divisor(const Operand& divisor, const Value& quotient) {
  const auto* number = divisor.as<Number>();
  if (!number || *number != Number::integer(0) || !is_integer(*element_type(quotient)) ||
      divisor.span.text().find_first_not_of("0_xb") != std::string_view::npos ||
      !divisor.span.text().starts_with('0'))
    return;
  throw error("division-by-zero", divisor.span, "an integer is divided by 0");
}

// What the arrays among the operands broadcast to. Empty if there are none.
Shape common_array_shape(const Emitter& out, const Operands& operands) {
  Shape shape;
  for (const Operand& operand : operands) {
    const Shape own = array_shape(operand.value);
    const std::optional<Shape> both =
        shape.empty() || own.empty() ? std::max(shape, own) : broadcast_shapes(shape, own);
    if (!both && shape.size() == 1 && own.size() == 1)
      throw error("shape-mismatch", out.span, "arrays of {} and {} elements do not match", shape[0],
                  own[0]);
    if (!both)
      throw error("shape-mismatch", out.span, "arrays of the shapes {} and {} do not match",
                  shape_text(shape), shape_text(own));
    shape = *both;
  }
  check_array_shape(out, shape);
  return shape;
}

}  // namespace

Number compute(Emitter& out, ScalarOp op, Numbers operands) {
  if (const auto folded = fold_literals(op, operands, out.span)) return *folded;
  if (const auto wide = compute_widely(out, op, operands)) return *wide;
  const Shape shape = common_shape(operands, out.span);
  Recipe recipe{op, operands};
  const ScalarType result = convert_operands(out, op, operands);
  const auto finish = [&](const Number& number) {
    Number finished = number.with_recipe(std::move(recipe));
    finished.is_rounded = (finished.is_known() || finished.recipe()) &&
                          std::ranges::any_of(operands, &Number::is_rounded);
    return finished;
  };
  if (std::ranges::all_of(operands, &Number::is_known)) {
    std::vector<Scalar> constants;
    for (const Number& operand : operands) constants.push_back(*operand.constant());
    return finish(evaluate(op, result, constants));
  }
  for (Number& operand : operands) {
    if (operand.is_tile()) operand = broadcast(out, operand, shape);
  }
  const Number value = out.value(ir::OpKind::Compute, operands, {result, shape}, op);
  value.run_time()->layout = common_layout(operands);
  return finish(value);
}

Number offset_by(Emitter& out, const Number& base, const Number& step) {
  if (step.known_integer() == 0) return base;
  return base.known_integer() == 0 ? step : compute(out, Add, {base, step});
}

Number both(Emitter& out, const Number& a, const Number& b) {
  if (a.is_true() || b.is_false()) return b;
  return b.is_true() || a.is_false() ? a : compute(out, And, {a, b});
}

void mark_operands(const Emitter& out, CompileError& failure, const Operands& operands) {
  for (const Operand& operand : operands) {
    const auto* number = operand.as<Number>();
    if (operand.span == failure.diagnostic.span || (number && number->literal())) continue;
    failure.note(operand.span, "this is " + out.describe(operand.value));
  }
}

Value elementwise(Emitter& out, const Operands& operands, std::string_view what,
                  const std::function<Number(Numbers)>& each) {
  for (const Operand& operand : operands) {
    if (!operand.as<Number>() && !operand.as<Array>())
      throw wrong_kind(out, operand, what, "a scalar, a tile or an array");
  }
  try {
    const Shape shape = common_array_shape(out, operands);
    std::vector<Numbers> sources;
    for (const Operand& operand : operands) sources.push_back(elements_for(operand, shape));
    out.spend(shape.empty() ? 0 : element_count(shape));
    Numbers elements;
    for (int64_t i = 0; i < element_count(shape); ++i) {
      Numbers numbers;
      for (const Numbers& source : sources) numbers.push_back(source[i]);
      elements.push_back(each(std::move(numbers)));
    }
    return make_array(out, shape, std::move(elements));
  } catch (CompileError& failure) {
    mark_operands(out, failure, operands);
    throw;
  }
}

Value apply(Emitter& out, ScalarOp op, const Operands& operands, std::string_view what) {
  Value result = elementwise(out, operands, what,
                             [&](Numbers numbers) { return compute(out, op, std::move(numbers)); });
  if (op == Div || op == Rem) check_divisor(operands[1], result);
  return result;
}

}  // namespace tile::check
