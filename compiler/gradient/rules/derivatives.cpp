#include "compiler/gradient/rules/derivatives.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cfloat>
#include <cmath>
#include <numbers>

#include "compiler/diagnostics/diagnostic.h"

namespace tile::gradient {
namespace {

using enum ScalarOp;
using std::numbers::ln2;

// Lets the rules be written as formulas.
struct Term {
  Builder* out;
  Value* value;

  Term like(double number) const { return {out, out->number_like(value, number)}; }
  Term operator()(ScalarOp op) const { return {out, (*out)(op, {value})}; }
  Term operator()(ScalarOp op, Term other) const { return {out, (*out)(op, {value, other.value})}; }
  Term operator-() const { return (*this)(Neg); }
  Term operator+(Term other) const { return (*this)(Add, other); }
  Term operator-(Term other) const { return (*this)(Sub, other); }
  Term operator*(Term other) const { return (*this)(Mul, other); }
  Term operator/(Term other) const { return (*this)(Div, other); }
};

Term choose(Term condition, Term yes, Term no) {
  return {yes.out, (*yes.out)(Select, {condition.value, yes.value, no.value})};
}

Term square(Term x) { return x * x; }

// An op that chooses between its operands, or between x and -x, must choose the gradient too. A
// factor of zero would turn an infinite gradient into NaN.
std::optional<Term> chosen_gradient(ScalarOp op, Term own, Term other, Term g) {
  const Term zero = g.like(0);
  if (op == Abs) return choose(own(Gt, zero), g, choose(own(Lt, zero), -g, zero));
  if (op != Min && op != Max) return std::nullopt;
  // Equal values share the gradient.
  return choose(own(op == Min ? Gt : Lt, other), zero, choose(own(Eq, other), g * g.like(0.5), g));
}

// The gradient meets the first factor first: the whole would leave the range of its type long
// before the result does.
struct Factors {
  Term first;
  Term second;
};

// By x. It is pow(x, y) * y / x only where it must be, as that fails if the power underflows.
Factors slope_of_power(Term x, Term y) {
  const bool is_long = x.value->type.element == ScalarType::F64;
  const auto is_normal = [&](Term t) {
    const double least = is_long ? DBL_MIN : FLT_MIN;
    return t(Abs)(Ge, x.like(least))(And, t(Abs)(Le, x.like(1 / least)));
  };
  const Term zero = x.like(0);
  const Term whole = choose(y(Eq, zero), zero, y * x(Pow, y - x.like(1)));
  const Term splits = is_normal(whole)(Not)(And, is_normal(x))(And, is_normal(x(Pow, y)));
  return {choose(splits, x(Pow, y), x.like(1)), choose(splits, y / x, whole)};
}

std::optional<Factors> slope_in_factors(ScalarOp op, Term x, Term y, bool second) {
  if (op == Rsqrt || op == FastRsqrt) return Factors{x(op), x.like(-0.5) * x(op) * x(op)};
  if ((op == Div || op == FastDiv) && second) {
    const Term inverse = x.like(1)(op, y);
    return Factors{inverse, -(x * inverse)};
  }
  if (op == Pow && !second) return slope_of_power(x, y);
  if (op != Atan2) return std::nullopt;
  const Term size = x(Abs)(Max, y(Abs));
  const Term scaled = (second ? -x : y) / size / (square(x / size) + square(y / size));
  // The origin has no slope, and gets zero as `abs` does.
  const Term zero = x.like(0);
  const Term is_flat = size(Eq, zero)(Or, size(Eq, x.like(INFINITY)));
  return Factors{choose(is_flat, zero, x.like(1) / size), choose(is_flat, zero, scaled)};
}

// The derivative of lgamma, which neither libdevice nor the C library has.
Term digamma(Term x) {
  constexpr int kSteps = 10;  // From there on, the series is good to an f64's last bits.
  constexpr std::array kSeries{1. / 12,  -691. / 32760, 1. / 132, -1. / 240,
                               1. / 252, -1. / 120,     1. / 12};
  const Term zero = x.like(0);
  const Term one = x.like(1);
  const Term is_negative = x(Lt, zero);
  // psi(x) = psi(1 - x) - pi / tan(pi x). The period comes off first, which is exact.
  const Term pi = x.like(std::numbers::pi);
  const Term part = x - x(Round);
  const Term reflection = choose(part(Eq, zero), x.like(NAN), pi / (pi * part)(Tan));
  const Term start = choose(is_negative, one - x, x);
  // psi(x) = psi(x + 1) - 1 / x.
  Term steps = one / start;
  for (int i = 1; i < kSteps; ++i) steps = steps + one / (start + x.like(i));
  const Term far = start + x.like(kSteps);
  const Term inverse = one / far;
  Term series = zero;
  for (const double coefficient : kSeries)
    series = (series + x.like(coefficient)) * square(inverse);
  return far(Log) - x.like(0.5) * inverse - series - steps - choose(is_negative, reflection, zero);
}

// Any other derivative by x, or with `second` by y.
std::optional<Term> slope(ScalarOp op, Term x, Term y, bool second) {
  const Term zero = x.like(0);
  const Term one = x.like(1);
  switch (op) {
    case Mul:
    case Fma:
      return second ? x : y;
    case Div:
    case FastDiv:
      return one(op, y);
    case Rem:
      return second ? -((x - x(Rem, y)) / y)(Round) : one;
    case Sqrt:
      return x.like(0.5) / x(Sqrt);
    case Exp:
    case FastExp:
      return x(op);
    case Expm1:
      return x(Exp);
    case Exp2:
    case FastExp2:
      return x(op) * x.like(ln2);
    case Log:
      return one / x;
    case Log2:
    case FastLog2:
      return x.like(1 / ln2) / x;
    case Log1p:
      return one / (one + x);
    case Pow:
      return choose(x(Eq, zero)(And, y(Ge, zero)), zero, x(Pow, y) * x(Log));
    case Sin:
    case FastSin:
      return x(op == Sin ? Cos : FastCos);
    case Cos:
    case FastCos:
      return -x(op == Cos ? Sin : FastSin);
    case Tan:
      return one + square(x(Tan));
    case Asin:
      return ((one - x) * (one + x))(Rsqrt);
    case Acos:
      return -((one - x) * (one + x))(Rsqrt);
    case Atan:
      return one / (one + square(x));
    case Sinh:
      return x(Cosh);
    case Cosh:
      return x(Sinh);
    case Tanh:
    case FastTanh:
      return one - square(x(op));
    case Erf:
      return x.like(2 * std::numbers::inv_sqrtpi) * (-square(x))(Exp);
    case Erfc:
      return -*slope(Erf, x, y, second);
    case Cbrt:
      return x.like(1. / 3) / square(x(Cbrt));
    case Lgamma:
      return digamma(x);
    case Floor:
    case Ceil:
    case Round:
    case Trunc:
      return std::nullopt;
    default:
      throw InternalError(fmt::format("`{}` has no derivative", info(op).name));
  }
}

}  // namespace

Value* pull_back(Builder& out, ScalarOp op, const Values& operands, size_t operand, Value* g,
                 bool masked) {
  if (op == Neg || (op == Sub && operand == 1)) return out(Neg, {g});
  if (op == Add || op == Sub || op == Convert || (op == Fma && operand == 2)) return g;
  if (op == Select) {
    Value* zero = out.number_like(g, 0);
    return out(Select, {operands[0], operand == 1 ? g : zero, operand == 1 ? zero : g});
  }
  // A divisor that a whole tile shares comes out of the sum.
  if (op == Div && operand == 1 && g->type.is_tile() && !operands[1]->type.is_tile()) {
    Value* sum = out.fit(pull_back(out, Mul, operands, 1, g, masked), {});
    return out.where(out.is_nonzero(sum),
                     pull_back(out, Div, {sum, operands[1]}, 1, out.number_like(sum, 1), false));
  }
  const Term x{&out, operands[0]};
  const Term y{&out, operands[operands.size() > 1 ? 1 : 0]};
  Term product{&out, g};
  if (const auto chosen = chosen_gradient(op, operand == 1 ? y : x, operand == 1 ? x : y, product))
    return chosen->value;
  if (const auto factors = slope_in_factors(op, x, y, operand == 1)) {
    product = product * factors->first * factors->second;
  } else if (const auto factor = slope(op, x, y, operand == 1)) {
    product = product * *factor;
    masked &= !is_finite_constant(factor->value);
  } else {
    return nullptr;
  }
  return masked ? out.where(out.is_nonzero(g), product.value) : product.value;
}

bool takes_bits(const Op& op) {
  return computes(op, Bitcast) ||
         (computes(op, Convert) && !is_float(op.operands[0]->type.element));
}

std::optional<ScalarOp> combining_op(const Op& combiner) {
  const Region& body = combiner.regions[0];
  if (body.ops.size() != 1 || body.ops.front().kind != OpKind::Compute) return std::nullopt;
  const Op& op = body.ops.front();
  if (body.yields != op.results || !std::ranges::is_permutation(op.operands, body.arguments))
    return std::nullopt;
  return op.get<ScalarOp>();
}

}  // namespace tile::gradient
