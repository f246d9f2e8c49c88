#include "compiler/check/values/conversions.h"

#include <algorithm>
#include <map>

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

CompileError does_not_fit(const Literal& literal, ScalarType type, Span span) {
  const bool is_tiny = is_float(type) && vanishes(literal.real, type);
  CompileError failure = error("literal-does-not-fit", span, "{} does not fit in `{}`{}",
                               to_string(literal), name_of(type), is_tiny ? ", where it is 0" : "");
  for (const ScalarType wider : {I32, I64, U64, F32, F64}) {
    if (is_float(wider) != is_float(type) || !fits(literal, wider)) continue;
    if (is_tiny && vanishes(literal.real, wider)) continue;
    return failure.note(fmt::format("give it a type that holds it, as in `{}({})`", name_of(wider),
                                    to_string(literal)));
  }
  return failure;
}

// A tiny literal may become 0 here, since a wider type may yet want it.
Number fitted(const Literal& literal, ScalarType type, Span span) {
  if (!fits(literal, type)) throw does_not_fit(literal, type, span);
  if (!is_float(type)) return convert(widest(literal), type);
  as_float(literal, span);
  Number result = *round_to_fit(widest(literal), type);
  const double value = result.constant()->as_double();
  result.is_rounded = value < literal.as_double() || value > literal.as_double();
  return result;
}

void check_not_tiny(double number, ScalarType type, Span span) {
  if (is_float(type) && vanishes(number, type))
    throw does_not_fit({.is_float = true, .real = number}, type, span);
}

// Of an untyped number.
bool any_part(const Number& number, const std::function<bool(const Number&)>& is_wanted) {
  if (is_wanted(number)) return true;
  const Recipe* recipe = number.recipe();
  for (size_t i = 0; recipe && i < recipe->operands.size(); ++i) {
    if (recipe->passes_type(i) && any_part(recipe->operands[i], is_wanted)) return true;
  }
  return false;
}

bool is_mask(const Number& part) {
  return part.literal() ? part.literal()->is_mask : part.recipe()->op == ScalarOp::Not;
}

bool may_be_negative(const Number& part) {
  if (part.literal()) return part.literal()->integer < 0 && !part.literal()->is_mask;
  return part.recipe()->op == ScalarOp::Sub || part.recipe()->op == ScalarOp::Neg;
}

bool has_arithmetic(const Number& number) {
  return number.recipe() && number.recipe()->op.value_or(ScalarOp::Select) != ScalarOp::Select;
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

// Computes a number of literals in a type of 64 bits, and what it uses twice only once.
class Widener {
 public:
  Widener(Emitter& out, ScalarType type) : out_(out), type_(type) {}

  Number widen(const Number& number) {
    if (number.literal()) return fitted(*number.literal(), type_, out_.span);
    if (!number.recipe()) return cast(out_, number, type_);
    if (const auto found = done_.find(number.recipe()); found != done_.end()) return found->second;
    out_.spend(1);
    const Number wide =
        compute_again(out_, number, [&](const Number& part) { return widen(part); });
    return done_.emplace(number.recipe(), wide).first->second;
  }

 private:
  Emitter& out_;
  ScalarType type_;
  std::map<const Recipe*, Number> done_;
};

// The type in which a recipe is computed, for a written conversion to `type`.
ScalarType working_type(const Number& number, ScalarType type) {
  const bool is_wide = byte_size(type) == 8;
  if (number.is_settled())
    return type == F64 && is_float(number.type()) ? F64
           : is_wide && is_integer(number.type()) ? I64
                                                  : number.type();
  if (is_float(number.type())) return is_wide ? F64 : F32;
  if ((type == U32 || type == U64) && !any_part(number, may_be_negative)) return type;
  return is_wide || is_float(type) ? I64 : I32;
}

Number cast_recipe(Emitter& out, const Number& number, ScalarType type) {
  if (!number.is_settled() && !has_arithmetic(number))
    return compute_again(out, number, [&](const Number& part) { return cast(out, part, type); });
  const ScalarType working = working_type(number, type);
  return cast(
      out, working == number.type() ? number.without_recipe() : Widener(out, working).widen(number),
      type);
}

// Of an untyped number. Arithmetic in a narrow type would wrap or round at each step.
Number coerce_recipe(Emitter& out, const Number& number, ScalarType type, Span span) {
  if (number.recipe()->integers_only && is_float(type)) return cast_recipe(out, number, type);
  if (byte_size(type) >= 4 || !has_arithmetic(number) || any_part(number, is_mask)) {
    return compute_again(out, number,
                         [&](const Number& part) { return coerce(out, part, type, span); });
  }
  any_part(number, [&](const Number& part) {
    if (part.literal()) coerce(out, part, type, span);
    return false;
  });
  return cast(out, number.without_recipe(), type);
}

// The type to advise for two that do not mix: one that holds both, if a fast one does.
ScalarType meeting_type(ScalarType a, ScalarType b) {
  if (is_float(a) || is_float(b)) return a == F64 || b == F64 ? F64 : F32;
  for (const ScalarType type : {I16, I32}) {
    if (widens(a, type) && widens(b, type)) return type;
  }
  return I64;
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

bool is_literal_arithmetic(const Number& number) {
  return number.is_untyped() && number.recipe() && number.recipe()->integers_only &&
         !any_part(number, is_mask);
}

std::string loss_of(ScalarType from, ScalarType to) {
  if (widens(from, to)) return "loses nothing";
  if (!is_float(to) && is_float(from)) return "drops the fraction and saturates";
  if (!is_float(to)) {
    return fmt::format("wraps what is outside {} to {}", to_string(Scalar::lowest(to)),
                       to_string(Scalar::highest(to)));
  }
  const std::string rounds =
      is_float(from) ? "rounds"
                     : fmt::format("rounds whole numbers beyond {}", int64_t{1} << precision(to));
  if (is_float8(to))
    return fmt::format("{}, and saturates at {}", rounds, to == F8E4M3 ? 448 : 57344);
  return to == F16 ? rounds + ", and overflows beyond 65504" : rounds;
}

Number settle(const Number& number, Span span) {
  if (!number.is_untyped()) return number;
  return (number.literal() ? fitted(*number.literal(), number.type(), span) : number)
      .standing_for(number);
}

Number settle_as(Emitter& out, const Number& number, ScalarType type, Span span) {
  if (number.type() == type) return settle(number, span);
  return coerce(out, number, type, span).standing_for(number);
}

Number coerce(Emitter& out, const Number& number, ScalarType type, Span span) {
  if (!converts_implicitly(number, type)) {
    throw error("lossy-conversion", span, "expected `{}`, but this is {}", name_of(type),
                out.describe(number))
        .note(type == Bool ? "compare it: `x != 0`"
                           : fmt::format("the conversion must be written: `{}(...)`, which {}",
                                         name_of(type), loss_of(number.type(), type)));
  }
  if (const Literal* literal = number.literal()) {
    check_not_tiny(literal->real, type, span);
    return fitted(*literal, type, span);
  }
  const Recipe* recipe = number.recipe();
  if (recipe && recipe->tiny) check_not_tiny(*recipe->tiny, type, span);
  if (number.is_untyped() && type != number.type()) return coerce_recipe(out, number, type, span);
  const Number result = cast(out, number, type);
  if (!recipe && !number.is_known() && number.type() == F32 && type == F64)
    out.implicit_widenings.insert(result.run_time());
  return result;
}

Number coerce_like(Emitter& out, const Number& number, const Number& old, Span span) {
  return old.is_of_literals() && number.is_of_literals() ? settle_as(out, number, old.type(), span)
                                                         : coerce(out, number, old.type(), span);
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
  if (number.recipe() && type == I64) return cast(out, number, type);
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
  const ScalarType to = meeting_type(typed->type(), other->type());
  const bool converts_other = typed->type() == to || !widens(other->type(), to);
  const ScalarType from = (converts_other ? other : typed)->type();
  throw error("type-mismatch", span, "`{}` and {} do not mix", name_of(typed->type()),
              other->literal() ? "the number " + to_string(*other)
                               : fmt::format("`{}`", name_of(other->type())))
      .note(fmt::format("neither type holds every value of the other, so convert the `{}` with "
                        "`{}(x)`, which {}",
                        name_of(from), name_of(to), loss_of(from, to)));
}

Numbers unify(Emitter& out, Numbers numbers) {
  if (numbers.empty()) return numbers;
  const ScalarType type = common_type(numbers, out.span);
  const bool all_literals = std::ranges::all_of(
      numbers, [](const Number& number) { return number.literal() != nullptr; });
  const bool of_literals = std::ranges::all_of(numbers, &Number::is_of_literals);
  for (Number& number : numbers) {
    if (!all_literals) {
      number = (of_literals ? settle_as : coerce)(out, number, type, out.span);
    } else if (is_float(type)) {
      number = as_float(*number.literal(), out.span);
    }
  }
  return numbers;
}

}  // namespace tile::check
