// Element types and the defined arithmetic on them. Constant folding and the host program both use
// `evaluate`, so they cannot disagree.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace tile {

// clang-format off
enum class ScalarType : uint8_t {
  Bool, I8, I16, I32, I64, U8, U16, U32, U64, F8E4M3, F8E5M2, F16, BF16, F32, F64,
};
// clang-format on

std::string_view name_of(ScalarType type);
std::optional<ScalarType> scalar_type_named(std::string_view name);
int byte_size(ScalarType type);  // A bool takes a byte.
bool is_float(ScalarType type);
bool is_float8(ScalarType type);  // These are stored and converted, but have no arithmetic.
bool is_signed(ScalarType type);  // Signed integers only.
bool is_unsigned(ScalarType type);
bool is_integer(ScalarType type);  // Not bool.
ScalarType unsigned_type(int bytes);

struct Scalar {
  ScalarType type = ScalarType::I32;
  uint64_t bits = 0;  // As in memory, zero-extended.

  // These convert as the language does: integers wrap, floats round or saturate. An 8-bit float
  // saturates at its largest finite value, even from an infinity.
  static Scalar from_int(ScalarType type, int64_t value);
  static Scalar from_double(ScalarType type, double value);
  static Scalar from_bool(bool value) { return {ScalarType::Bool, value ? 1U : 0U}; }
  // The least and greatest values; infinities for the floats that have them.
  static Scalar lowest(ScalarType type);
  static Scalar highest(ScalarType type);

  int64_t as_int() const;  // Of an integer or bool. A u64 keeps its bits.
  double as_double() const;
  bool operator==(const Scalar&) const = default;
};

// As `print` writes it.
std::string to_string(Scalar value);

// Operands and result have one type, except: comparisons give a bool; Select's first operand is a
// bool; a shift's count is any integer; Convert and Bitcast (same width) take the result's type.
// Min and Max propagate NaN and put -0 below +0. Round takes halves to even. MulHigh is the upper
// half of the double-width product.
// clang-format off
enum class ScalarOp : uint8_t {
  Add, Sub, Mul, Div, Rem, Neg, Abs, Min, Max, MulHigh,
  And, Or, Xor, Not, Shl, Shr, Popcount, Clz, Ctz,
  Eq, Ne, Lt, Le, Gt, Ge, Select, Convert, Bitcast,
  Fma, Sqrt, Rsqrt, Floor, Ceil, Round, Trunc,
  Exp, Exp2, Expm1, Log, Log2, Log1p, Pow,
  Sin, Cos, Tan, Asin, Acos, Atan, Atan2, Sinh, Cosh, Tanh, Erf,
  FastExp, FastExp2, FastLog2, FastSin, FastCos, FastTanh, FastRsqrt, FastDiv,
  Cbrt, Erfc, Lgamma,
};
// clang-format on

// The operand types that an op accepts. Bits is integers and bool.
enum class Domain : uint8_t { Any, Number, Integer, Bits, Float };

struct ScalarOpInfo {
  ScalarOp op;
  std::string_view name;  // "add", "fast_exp"
  int arity;
  Domain domain;
  double (*on_floats)(double a, double b);  // For ops of Domain::Float but Fma.
};

std::span<const ScalarOpInfo> scalar_ops();
const ScalarOpInfo& info(ScalarOp op);
std::optional<ScalarOp> scalar_op_named(std::string_view name);
bool in_domain(Domain domain, ScalarType type);
bool is_comparison(ScalarOp op);

Scalar convert(Scalar value, ScalarType type);
// The nearest value of a float type, or nothing where `convert` would overflow or saturate. An
// infinity stays one if the type has it.
std::optional<Scalar> round_to_fit(Scalar value, ScalarType type);
Scalar evaluate(ScalarOp op, ScalarType result, std::span<const Scalar> operands);

}  // namespace tile
