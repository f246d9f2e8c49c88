#include "compiler/check/values/conversions.h"

#include <algorithm>

#include "compiler/check/values/arithmetic.h"
#include "compiler/check/values/tiles.h"

namespace tile::check {
namespace {

using enum ScalarType;

// How many bits of a whole number's magnitude the type holds exactly.
int precision(ScalarType type) {
  switch (type) {
    case Bool:
      return 1;
    case F8E5M2:
      return 3;
    case F8E4M3:
      return 4;
    case BF16:
      return 8;
    case F16:
      return 11;
    case F32:
      return 24;
    case F64:
      return 53;
    default:
      return 8 * byte_size(type) - (is_signed(type) ? 1 : 0);
  }
}

Scalar widest(const Literal& literal) {
  if (literal.is_float) return Scalar::from_double(F64, literal.real);
  return {literal.integer < 0 ? I64 : U64, static_cast<uint64_t>(literal.integer)};
}

bool fits(const Literal& literal, ScalarType type) {
  if (is_float(type)) return round_to_fit(widest(literal), type).has_value();
  const __int128_t bound = __int128_t{1} << precision(type);
  return literal.integer < bound &&
         literal.integer >= (is_signed(type) || literal.is_mask ? -bound : 0);
}

Scalar fitted(const Literal& literal, ScalarType type, Span span) {
  if (fits(literal, type))
    return is_float(type) ? *round_to_fit(widest(literal), type) : convert(widest(literal), type);
  CompileError failure = error("literal-does-not-fit", span, "{} does not fit in `{}`",
                               to_string(literal), name_of(type));
  for (const ScalarType wider : {I32, I64, U64, F32, F64}) {
    if (is_float(wider) != is_float(type) || !fits(literal, wider)) continue;
    throw failure.note(fmt::format("give it a type that holds it, as in `{}({})`", name_of(wider),
                                   to_string(literal)));
  }
  throw CompileError(failure);
}

template <typename Convert>
Number compute_again(Emitter& out, const Number& number, const Convert& convert) {
  const Recipe& recipe = *number.recipe();
  Numbers operands = recipe.operands;
  for (size_t i = 0; i < operands.size(); ++i) {
    if (recipe.passes_type(i)) operands[i] = convert(operands[i]);
  }
  return recipe.op ? compute(out, *recipe.op, operands)
                   : broadcast(out, operands[0], number.shape());
}

bool has_arithmetic(const Number& number) {
  return number.recipe() && number.recipe()->op.value_or(ScalarOp::Select) != ScalarOp::Select;
}

bool may_be_negative(const Number& number) {
  if (number.literal()) return number.literal()->integer < 0 && !number.literal()->is_mask;
  const Recipe* recipe = number.recipe();
  return recipe && (recipe->op == ScalarOp::Sub || recipe->op == ScalarOp::Neg ||
                    std::ranges::any_of(recipe->operands, may_be_negative));
}

// Arithmetic on literals is done in 64 bits for a 64-bit type, and else as with no context.
Number cast_recipe(Emitter& out, const Number& number, ScalarType type) {
  if (!has_arithmetic(number))
    return compute_again(out, number, [&](const Number& part) { return cast(out, part, type); });
  if (byte_size(type) < 8) return cast(out, number.without_recipe(), type);
  const ScalarType whole = type == U64 && !may_be_negative(number) ? U64 : I64;
  return cast(out, coerce(out, number, is_float(number.type()) ? F64 : whole, out.span), type);
}

}  // namespace

bool widens(ScalarType from, ScalarType to) {
  if (from == to) return true;
  if (is_float(from)) return is_float(to) && byte_size(to) > byte_size(from);
  return precision(to) >= precision(from) && (!is_signed(from) || !is_unsigned(to));
}

bool converts_implicitly(const Number& number, ScalarType type) {
  if (!number.is_untyped()) return widens(number.type(), type);
  if (is_float8(type) && has_arithmetic(number)) return false;
  if (number.recipe() && number.recipe()->integers_only && is_float(type)) return type == F64;
  return is_float(number.type()) ? is_float(type) : type != Bool;
}

Literal as_float(const Literal& literal, Span span) {
  if (literal.truncated) {
    throw error("integer-division-in-float", span,
                "an integer division, which gives {}, is used as a float", to_string(literal))
        .note(
            "to keep the fraction, divide floats: `1.0 / 2.0`; to drop it, convert: `f32(a / b)`");
  }
  return {.is_float = true, .real = literal.as_double()};
}

Number settle(const Number& number, Span span) {
  if (number.recipe()) return number.without_recipe();
  return number.literal() ? fitted(*number.literal(), number.type(), span) : number;
}

Number coerce(Emitter& out, const Number& number, ScalarType type, Span span) {
  if (!converts_implicitly(number, type)) {
    CompileError failure = error("lossy-conversion", span, "expected `{}`, but this is {}",
                                 name_of(type), out.describe(number));
    throw failure.note(
        type == Bool
            ? "compare it: `x != 0`"
            : fmt::format("the conversion may lose something, so it must be written: `{}(...)`",
                          name_of(type)));
  }
  if (number.recipe() && type != number.type() &&
      !(number.recipe()->integers_only && is_float(type))) {
    return compute_again(out, number,
                         [&](const Number& part) { return coerce(out, part, type, span); });
  }
  const Literal* literal = number.literal();
  if (!literal) return cast(out, number, type);
  if (is_float(type)) as_float(*literal, span);
  return fitted(*literal, type, span);
}

Number cast(Emitter& out, const Number& number, ScalarType type) {
  if (number.literal()) return convert(widest(*number.literal()), type);
  if (number.type() == type) return number.without_recipe();
  if (number.recipe()) return cast_recipe(out, number, type);
  if (number.constant()) return convert(*number.constant(), type);
  const Number result =
      out.value(ir::OpKind::Compute, {number}, {type, number.shape()}, ScalarOp::Convert);
  result.run_time()->layout = number.layout();
  return result;
}

Number saturate(Emitter& out, const Number& number, ScalarType type) {
  const int64_t lowest = Scalar::lowest(type).as_int();
  const int64_t highest = Scalar::highest(type).as_int();
  if (const auto known = number.known_integer())
    return Scalar::from_int(type, std::clamp(*known, lowest, highest));
  if (widens(number.type(), type)) return cast(out, number, type);
  Number clamped = compute(out, ScalarOp::Min, {number, Number::integer(highest)});
  if (is_signed(number.type()))
    clamped = compute(out, ScalarOp::Max, {clamped, Number::integer(lowest)});
  return cast(out, clamped, type);
}

ScalarType common_type(const Numbers& numbers, Span span) {
  const auto takes_all = [&](ScalarType type) {
    return std::ranges::all_of(
        numbers, [&](const Number& number) { return converts_implicitly(number, type); });
  };
  // A literal's own type is the last resort.
  std::set<ScalarType> tried;
  for (const bool literals : {false, true}) {
    for (const Number& number : numbers) {
      if (number.is_untyped() != literals || !tried.insert(number.type()).second) continue;
      if (takes_all(number.type())) return number.type();
    }
  }
  auto typed = std::ranges::find(numbers, false, &Number::is_untyped);
  if (typed == numbers.end()) {
    typed = std::ranges::find_if(
        numbers, [](const Number& number) { return !converts_implicitly(number, F32); });
  }
  const auto other = std::ranges::find_if(
      numbers, [&](const Number& number) { return !converts_implicitly(number, typed->type()); });
  const bool other_is_wanted = is_float(other->type()) && !is_float(typed->type());
  throw error("type-mismatch", span, "`{}` and {} do not mix", name_of(typed->type()),
              other->literal() ? "the number " + to_string(*other)
                               : fmt::format("`{}`", name_of(other->type())))
      .note(fmt::format(
          "only conversions that lose nothing are implicit; write this one, as in `{}(x)`",
          name_of((other_is_wanted ? other : typed)->type())));
}

Numbers unify(Emitter& out, Numbers numbers) {
  if (numbers.empty()) return numbers;
  const ScalarType type = common_type(numbers, out.span);
  const bool all_literals = std::ranges::all_of(
      numbers, [](const Number& number) { return number.literal() != nullptr; });
  for (Number& number : numbers) {
    if (!all_literals) {
      number = coerce(out, number, type, out.span);
    } else if (is_float(type)) {
      number = as_float(*number.literal(), out.span);
    }
  }
  return numbers;
}

}  // namespace tile::check
