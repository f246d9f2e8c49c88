#include "compiler/gradient/derivatives.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "compiler/diagnostics/diagnostic.h"

namespace tile::gradient {
namespace {

using enum ScalarOp;
using std::numbers::ln2;

// Lets the rules be written as formulas.
struct Term {
  Writer* out;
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

// Equal values share the gradient.
Term share_of_extreme(ScalarOp loses, Term own, Term other) {
  return choose(own(loses, other), own.like(0), choose(own(Eq, other), own.like(0.5), own.like(1)));
}

// A factor of the derivative that meets the gradient first: the whole would leave the range of an
// f32 long before the result does.
Value* first_factor(const Writer& out, ScalarOp op, const Values& operands, size_t operand) {
  if (op == Rsqrt || op == FastRsqrt) return out(op, operands);
  if ((op != Div && op != FastDiv) || operand == 0) return nullptr;
  return out(op, {out.number_like(operands[1], 1), operands[1]});
}

// The rest of the derivative by x, or with `second` by y.
std::optional<Term> slope(ScalarOp op, Term x, Term y, bool second) {
  const Term zero = x.like(0);
  const Term one = x.like(1);
  switch (op) {
    case Mul:
    case Fma:
      return second ? x : y;
    case Div:
    case FastDiv:
      return second ? -(x * one(op, y)) : one(op, y);
    case Rem:
      return second ? -((x - x(Rem, y)) / y)(Round) : one;
    case Abs:
      return choose(x(Gt, zero), one, choose(x(Lt, zero), -one, x));
    case Min:
    case Max:
      return share_of_extreme(op == Min ? Gt : Lt, second ? y : x, second ? x : y);
    case Sqrt:
      return x.like(0.5) / x(Sqrt);
    case Rsqrt:
    case FastRsqrt:
      return x.like(-0.5) * x(op) * x(op);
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
      return second ? choose(x(Eq, zero)(And, y(Ge, zero)), zero, x(Pow, y) * x(Log))
                    : choose(y(Eq, zero), zero, y * x(Pow, y - one));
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
    case Atan2:
      return (second ? -x : y) / (square(x) + square(y));
    case Sinh:
      return x(Cosh);
    case Cosh:
      return x(Sinh);
    case Tanh:
    case FastTanh:
      return one - square(x(op));
    case Erf:
      return x.like(2 * std::numbers::inv_sqrtpi) * (-square(x))(Exp);
    case Floor:
    case Ceil:
    case Round:
    case Trunc:
      return std::nullopt;
    default:
      throw InternalError(fmt::format("`{}` has no derivative", info(op).name));
  }
}

bool is_finite(ScalarOp op, const Value* factor) {
  const auto constant = constant_of(factor);
  return op == Min || op == Max || (constant && std::isfinite(constant->as_double()));
}

}  // namespace

Value* pull_back(Writer& out, ScalarOp op, const Values& operands, size_t operand, Value* g,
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
    return out.where(out(Ne, {sum, out.number_like(sum, 0)}),
                     pull_back(out, Div, {sum, operands[1]}, 1, out.number_like(sum, 1), false));
  }
  const std::optional<Term> factor =
      slope(op, {&out, operands[0]}, {&out, operands[operands.size() > 1 ? 1 : 0]}, operand == 1);
  if (!factor) return nullptr;
  Value* first = first_factor(out, op, operands, operand);
  Value* product = out(Mul, {first != nullptr ? out(Mul, {g, first}) : g, factor->value});
  if (!masked || is_finite(op, factor->value)) return product;
  return out.where(out(Ne, {g, out.number_like(g, 0)}), product);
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
