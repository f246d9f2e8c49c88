#include "compiler/check/values/literals.h"

#include <algorithm>

#include "compiler/check/values/conversions.h"

namespace tile::check {
namespace {

using enum ScalarOp;
using Wide = __int128_t;

constexpr Wide kTooLarge = Wide{1} << 64;

Wide product(Wide a, Wide b) {
  Wide result = 0;
  return __builtin_mul_overflow(a, b, &result) ? kTooLarge : result;
}

std::optional<Wide> on_integers(ScalarOp op, Wide a, Wide b) {
  switch (op) {
    case Add:
      return a + b;
    case Sub:
      return a - b;
    case Mul:
      return product(a, b);
    case Div:
      return b == 0 ? 0 : a / b;
    case Rem:
      return b == 0 ? a : a % b;
    case Neg:
      return -a;
    case Abs:
      return a < 0 ? -a : a;
    case Min:
      return std::min(a, b);
    case Max:
      return std::max(a, b);
    case And:
      return a & b;
    case Or:
      return a | b;
    case Xor:
      return a ^ b;
    case Not:
      return ~a;
    case Shl:
      return b < 0 ? 0 : product(a, Wide{1} << std::min<Wide>(b, 64));
    case Shr:
      return a >> (b < 0 || b > 64 ? 64 : b);
    default:
      return std::nullopt;
  }
}

std::optional<Number> fold_integers(ScalarOp op, const Literal& a, const Literal& b, Span span) {
  if (is_comparison(op)) {
    const int order = (a.integer > b.integer) - (a.integer < b.integer);
    const Scalar sides[] = {Scalar::from_int(ScalarType::I32, order), Scalar{}};
    return evaluate(op, ScalarType::Bool, sides);
  }
  const std::optional<Wide> result = on_integers(op, a.integer, b.integer);
  if (!result) return std::nullopt;
  if (*result >= kTooLarge || *result < INT64_MIN)
    throw error("literal-does-not-fit", span, "this number does not fit in 64 bits");
  return Literal{.integer = *result,
                 .truncated = op == Div || a.truncated || b.truncated,
                 .is_mask = op == Not || (op >= And && op <= Shl && (a.is_mask || b.is_mask))};
}

Number fold_floats(ScalarOp op, const Numbers& operands, Span span) {
  std::vector<Scalar> wide;
  for (const Number& operand : operands)
    wide.push_back(Scalar::from_double(ScalarType::F64, as_float(*operand.literal(), span).real));
  const Scalar result = evaluate(op, ScalarType::F64, wide);
  return is_comparison(op) ? result : Number::real(result.as_double());
}

}  // namespace

std::optional<Number> fold_literals(ScalarOp op, const Numbers& operands, Span span) {
  const auto values = std::span(operands).subspan(op == Select ? 1 : 0);
  if (std::ranges::count(values, nullptr, &Number::literal) > 0) return std::nullopt;
  const bool has_float = std::ranges::count(values, ScalarType::F32, &Number::type) > 0;
  if (op == Select) {
    if (!operands[0].is_true() && !operands[0].is_false()) return std::nullopt;
    const Literal& chosen = *values[operands[0].is_true() ? 0 : 1].literal();
    return has_float ? as_float(chosen, span) : chosen;
  }
  const Domain domain = info(op).domain;
  if (!has_float && domain != Domain::Float)
    return fold_integers(op, *operands.front().literal(), *operands.back().literal(), span);
  if (!in_domain(domain, ScalarType::F64)) return std::nullopt;
  return fold_floats(op, operands, span);
}

}  // namespace tile::check
