#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <compare>

#include "runtime/abi/scalar.h"

namespace tile {
namespace {

using enum ScalarOp;

template <double (*function)(double)>
double unary(double a, double /*unused*/) {
  return function(a);
}

double reciprocal_root(double a) { return 1 / std::sqrt(a); }
double quotient(double a, double b) { return a / b; }

// In the order of ScalarOp.
constexpr auto kOps = std::to_array<ScalarOpInfo>({
    {Add, "add", 2, Domain::Number, [](double a, double b) { return a + b; }},
    {Sub, "sub", 2, Domain::Number, [](double a, double b) { return a - b; }},
    {Mul, "mul", 2, Domain::Number, [](double a, double b) { return a * b; }},
    {Div, "div", 2, Domain::Number, quotient},
    {Rem, "rem", 2, Domain::Number, std::fmod},
    {Neg, "neg", 1, Domain::Number},
    {Abs, "abs", 1, Domain::Number},
    {Min, "minimum", 2, Domain::Any},
    {Max, "maximum", 2, Domain::Any},
    {MulHigh, "mul_high", 2, Domain::Integer},
    {And, "and", 2, Domain::Bits},
    {Or, "or", 2, Domain::Bits},
    {Xor, "xor", 2, Domain::Bits},
    {Not, "not", 1, Domain::Bits},
    {Shl, "shl", 2, Domain::Integer},
    {Shr, "shr", 2, Domain::Integer},
    {Popcount, "popcount", 1, Domain::Integer},
    {Clz, "clz", 1, Domain::Integer},
    {Ctz, "ctz", 1, Domain::Integer},
    {Eq, "eq", 2, Domain::Any},
    {Ne, "ne", 2, Domain::Any},
    {Lt, "lt", 2, Domain::Any},
    {Le, "le", 2, Domain::Any},
    {Gt, "gt", 2, Domain::Any},
    {Ge, "ge", 2, Domain::Any},
    {Select, "select", 3, Domain::Any},
    {Convert, "convert", 1, Domain::Any},
    {Bitcast, "bitcast", 1, Domain::Any},
    {Fma, "fma", 3, Domain::Float},
    {Sqrt, "sqrt", 1, Domain::Float, unary<std::sqrt>},
    {Rsqrt, "rsqrt", 1, Domain::Float, unary<reciprocal_root>},
    {Floor, "floor", 1, Domain::Float, unary<std::floor>},
    {Ceil, "ceil", 1, Domain::Float, unary<std::ceil>},
    {Round, "round", 1, Domain::Float, unary<std::nearbyint>},
    {Trunc, "trunc", 1, Domain::Float, unary<std::trunc>},
    {Exp, "exp", 1, Domain::Float, unary<std::exp>},
    {Exp2, "exp2", 1, Domain::Float, unary<std::exp2>},
    {Expm1, "expm1", 1, Domain::Float, unary<std::expm1>},
    {Log, "log", 1, Domain::Float, unary<std::log>},
    {Log2, "log2", 1, Domain::Float, unary<std::log2>},
    {Log1p, "log1p", 1, Domain::Float, unary<std::log1p>},
    {Pow, "pow", 2, Domain::Float, std::pow},
    {Sin, "sin", 1, Domain::Float, unary<std::sin>},
    {Cos, "cos", 1, Domain::Float, unary<std::cos>},
    {Tan, "tan", 1, Domain::Float, unary<std::tan>},
    {Asin, "asin", 1, Domain::Float, unary<std::asin>},
    {Acos, "acos", 1, Domain::Float, unary<std::acos>},
    {Atan, "atan", 1, Domain::Float, unary<std::atan>},
    {Atan2, "atan2", 2, Domain::Float, std::atan2},
    {Sinh, "sinh", 1, Domain::Float, unary<std::sinh>},
    {Cosh, "cosh", 1, Domain::Float, unary<std::cosh>},
    {Tanh, "tanh", 1, Domain::Float, unary<std::tanh>},
    {Erf, "erf", 1, Domain::Float, unary<std::erf>},
    {FastExp, "fast_exp", 1, Domain::Float, unary<std::exp>},
    {FastExp2, "fast_exp2", 1, Domain::Float, unary<std::exp2>},
    {FastLog2, "fast_log2", 1, Domain::Float, unary<std::log2>},
    {FastSin, "fast_sin", 1, Domain::Float, unary<std::sin>},
    {FastCos, "fast_cos", 1, Domain::Float, unary<std::cos>},
    {FastTanh, "fast_tanh", 1, Domain::Float, unary<std::tanh>},
    {FastRsqrt, "fast_rsqrt", 1, Domain::Float, unary<reciprocal_root>},
    {FastDiv, "fast_div", 2, Domain::Float, quotient},
    {Cbrt, "cbrt", 1, Domain::Float, unary<std::cbrt>},
    {Erfc, "erfc", 1, Domain::Float, unary<std::erfc>},
    {Lgamma, "lgamma", 1, Domain::Float, unary<std::lgamma>},
});
static_assert(kOps.size() == static_cast<size_t>(Lgamma) + 1);
static_assert(std::ranges::is_sorted(kOps, {}, &ScalarOpInfo::op));

std::partial_ordering order_of(Scalar a, Scalar b) {
  if (is_float(a.type)) return a.as_double() <=> b.as_double();
  return is_signed(a.type) ? a.as_int() <=> b.as_int() : a.bits <=> b.bits;
}

bool compare(ScalarOp op, Scalar a, Scalar b) {
  const std::partial_ordering order = order_of(a, b);
  switch (op) {
    case Eq:
      return std::is_eq(order);
    case Ne:
      return std::is_neq(order);
    case Lt:
      return std::is_lt(order);
    case Le:
      return std::is_lteq(order);
    case Gt:
      return std::is_gt(order);
    default:
      return std::is_gteq(order);
  }
}

Scalar extreme(ScalarOp op, Scalar a, Scalar b) {
  const std::partial_ordering order = order_of(a, b);
  if (order == std::partial_ordering::unordered) return std::isnan(a.as_double()) ? a : b;
  const bool a_is_less = std::is_eq(order) ? std::signbit(a.as_double()) : std::is_lt(order);
  return a_is_less == (op == Min) ? a : b;
}

Scalar evaluate_float(ScalarOp op, std::span<const Scalar> operands) {
  const Scalar first = operands[0];
  const uint64_t sign = uint64_t{1} << (8 * byte_size(first.type) - 1);
  if (op == Neg) return {first.type, first.bits ^ sign};
  if (op == Abs) return {first.type, first.bits & ~sign};
  const double a = first.as_double();
  const double b = operands.size() > 1 ? operands[1].as_double() : 0;
  if (op != Fma) return Scalar::from_double(first.type, info(op).on_floats(a, b));
  const double c = operands[2].as_double();
  if (first.type == ScalarType::F64) return Scalar::from_double(first.type, std::fma(a, b, c));
  return Scalar::from_double(
      first.type, std::fma(static_cast<float>(a), static_cast<float>(b), static_cast<float>(c)));
}

// On the operands extended to 64 bits; the caller narrows the result.
uint64_t evaluate_integer(ScalarOp op, Scalar left, Scalar right) {
  const auto a = static_cast<uint64_t>(left.as_int());
  const auto b = static_cast<uint64_t>(right.as_int());
  const int width = 8 * byte_size(left.type);
  const bool sign = is_signed(left.type);
  const bool negative = sign && left.as_int() < 0;
  const bool shifts_out = b >= static_cast<uint64_t>(width);
  switch (op) {
    case Add:
      return a + b;
    case Sub:
      return a - b;
    case Mul:
      return a * b;
    case Div:
      if (b == 0) return 0;
      if (!sign) return a / b;
      return right.as_int() == -1 ? 0 - a : left.as_int() / right.as_int();
    case Rem:
      return a - b * evaluate_integer(Div, left, right);
    case Neg:
      return 0 - a;
    case Abs:
      return negative ? 0 - a : a;
    case MulHigh:
      return sign ? static_cast<uint64_t>((__int128_t{left.as_int()} * right.as_int()) >> width)
                  : static_cast<uint64_t>((__uint128_t{a} * b) >> width);
    case And:
      return a & b;
    case Or:
      return a | b;
    case Xor:
      return a ^ b;
    case Not:
      return left.type == ScalarType::Bool ? a ^ 1 : ~a;
    case Shl:
      return shifts_out ? 0 : a << b;
    case Shr:
      if (negative) return shifts_out ? ~uint64_t{0} : ~(~a >> b);
      return shifts_out ? 0 : a >> b;
    case Popcount:
      return std::popcount(left.bits);
    case Clz:
      return width - static_cast<int>(std::bit_width(left.bits));
    default:
      return std::min(std::countr_zero(left.bits), width);
  }
}

}  // namespace

std::span<const ScalarOpInfo> scalar_ops() { return kOps; }

const ScalarOpInfo& info(ScalarOp op) { return kOps.at(static_cast<size_t>(op)); }

std::optional<ScalarOp> scalar_op_named(std::string_view name) {
  const auto* found = std::ranges::find(kOps, name, &ScalarOpInfo::name);
  if (found == kOps.end()) return std::nullopt;
  return found->op;
}

bool in_domain(Domain domain, ScalarType type) {
  switch (domain) {
    case Domain::Number:
      return type != ScalarType::Bool;
    case Domain::Integer:
      return is_integer(type);
    case Domain::Bits:
      return !is_float(type);
    case Domain::Float:
      return is_float(type);
    default:
      return true;
  }
}

bool is_comparison(ScalarOp op) { return op >= Eq && op <= Ge; }

Scalar evaluate(ScalarOp op, ScalarType result, std::span<const Scalar> operands) {
  const Scalar first = operands.front();
  if (op == Convert) return convert(first, result);
  if (op == Bitcast) {
    return result == ScalarType::Bool ? Scalar::from_bool(first.bits != 0)
                                      : Scalar{result, first.bits};
  }
  if (op == Select) return operands[first.bits != 0 ? 1 : 2];
  if (op == Min || op == Max) return extreme(op, first, operands[1]);
  if (is_comparison(op)) return Scalar::from_bool(compare(op, first, operands[1]));
  if (is_float(first.type)) return evaluate_float(op, operands);
  return Scalar::from_int(result,
                          static_cast<int64_t>(evaluate_integer(op, first, operands.back())));
}

}  // namespace tile
