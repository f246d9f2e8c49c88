#include "runtime/abi/scalar.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>

namespace tile {
namespace {

struct TypeInfo {
  std::string_view name;
  int bytes;
};

constexpr std::array<TypeInfo, 15> kTypes{{{"bool", 1},
                                           {"i8", 1},
                                           {"i16", 2},
                                           {"i32", 4},
                                           {"i64", 8},
                                           {"u8", 1},
                                           {"u16", 2},
                                           {"u32", 4},
                                           {"u64", 8},
                                           {"f8e4m3", 1},
                                           {"f8e5m2", 1},
                                           {"f16", 2},
                                           {"bf16", 2},
                                           {"f32", 4},
                                           {"f64", 8}}};

constexpr double kInfinity = std::numeric_limits<double>::infinity();

uint64_t all_bits(ScalarType type) { return ~uint64_t{0} >> (64 - 8 * byte_size(type)); }

// A float of 8 or 16 bits. The magnitudes above `largest` are an infinity, if any, and then NaNs.
struct NarrowFloat {
  double decode(uint64_t bits) const {
    const uint64_t magnitude = bits & (sign_bit - 1);
    if (magnitude > largest + (has_infinity ? 1 : 0))
      return std::numeric_limits<double>::quiet_NaN();
    const int exponent = std::max(static_cast<int>(magnitude >> fraction_bits), 1);
    const uint64_t significand = magnitude - (static_cast<uint64_t>(exponent - 1) << fraction_bits);
    const double value = magnitude > largest ? kInfinity
                                             : std::ldexp(static_cast<double>(significand),
                                                          exponent - bias - fraction_bits);
    return (bits & sign_bit) != 0 ? -value : value;
  }

  uint64_t encode(double value) const {
    if (std::isnan(value)) return sign_bit - 1;
    const uint64_t sign = std::signbit(value) ? sign_bit : 0;
    const uint64_t overflow = saturates ? largest : largest + 1;
    if (std::isinf(value)) return sign | overflow;
    const int exponent = std::max(std::ilogb(value), 1 - bias);
    const double significand =
        std::nearbyint(std::ldexp(std::abs(value), fraction_bits - exponent));
    // A significand that rounds up to the next power of two carries into the exponent.
    const uint64_t magnitude = (static_cast<uint64_t>(exponent + bias - 1) << fraction_bits) +
                               static_cast<uint64_t>(significand);
    return sign | std::min(magnitude, overflow);
  }

  uint64_t sign_bit;
  int fraction_bits;
  int bias;
  uint64_t largest;
  bool has_infinity;
  bool saturates;
};

const NarrowFloat& narrow_float(ScalarType type) {
  static constexpr std::array<NarrowFloat, 4> kFormats{{
      {0x80, 3, 7, 0x7e, false, true},        // f8e4m3
      {0x80, 2, 15, 0x7b, true, true},        // f8e5m2
      {0x8000, 10, 15, 0x7bff, true, false},  // f16
      {0x8000, 7, 127, 0x7f7f, true, false},  // bf16
  }};
  return kFormats.at(static_cast<size_t>(type) - static_cast<size_t>(ScalarType::F8E4M3));
}

Scalar saturate(ScalarType type, double value) {
  if (std::isnan(value)) return {type, 0};
  if (value <= Scalar::lowest(type).as_double()) return Scalar::lowest(type);
  if (value >= Scalar::highest(type).as_double()) return Scalar::highest(type);
  if (is_unsigned(type)) return {type, static_cast<uint64_t>(value)};
  return Scalar::from_int(type, static_cast<int64_t>(value));
}

// Keeps a trace of the bits that a double drops, so that rounding it again rounds only once.
double to_double_rounding_to_odd(uint64_t magnitude) {
  const int dropped = std::max(static_cast<int>(std::bit_width(magnitude)) - 53, 0);
  const uint64_t kept = magnitude >> dropped;
  const uint64_t inexact = (kept << dropped) != magnitude ? 1 : 0;
  return std::ldexp(static_cast<double>(kept | inexact), dropped);
}

Scalar integer_to_float(Scalar value, ScalarType type) {
  if (type == ScalarType::F64) return Scalar::from_double(type, value.as_double());
  const bool negative = is_signed(value.type) && value.as_int() < 0;
  const auto wide = static_cast<uint64_t>(value.as_int());
  const double magnitude = to_double_rounding_to_odd(negative ? 0 - wide : wide);
  return Scalar::from_double(type, negative ? -magnitude : magnitude);
}

}  // namespace

std::string_view name_of(ScalarType type) { return kTypes.at(static_cast<size_t>(type)).name; }

std::optional<ScalarType> scalar_type_named(std::string_view name) {
  const auto* found = std::ranges::find(kTypes, name, &TypeInfo::name);
  if (found == kTypes.end()) return std::nullopt;
  return static_cast<ScalarType>(found - kTypes.begin());
}

int byte_size(ScalarType type) { return kTypes.at(static_cast<size_t>(type)).bytes; }
bool is_float(ScalarType type) { return type >= ScalarType::F8E4M3; }
bool is_float8(ScalarType type) { return is_float(type) && type < ScalarType::F16; }
bool is_signed(ScalarType type) { return type >= ScalarType::I8 && type <= ScalarType::I64; }
bool is_unsigned(ScalarType type) { return type >= ScalarType::U8 && type <= ScalarType::U64; }
bool is_integer(ScalarType type) { return is_signed(type) || is_unsigned(type); }

ScalarType unsigned_type(int bytes) {
  return static_cast<ScalarType>(static_cast<int>(ScalarType::U8) +
                                 std::countr_zero(static_cast<unsigned>(bytes)));
}

Scalar Scalar::from_int(ScalarType type, int64_t value) {
  if (type == ScalarType::Bool) return from_bool(value != 0);
  if (is_float(type))
    return integer_to_float({ScalarType::I64, static_cast<uint64_t>(value)}, type);
  return {type, static_cast<uint64_t>(value) & all_bits(type)};
}

Scalar Scalar::from_double(ScalarType type, double value) {
  if (type == ScalarType::Bool) return from_bool(value != 0);
  if (type == ScalarType::F64) return {type, std::bit_cast<uint64_t>(value)};
  if (type == ScalarType::F32) return {type, std::bit_cast<uint32_t>(static_cast<float>(value))};
  if (is_float(type)) return {type, narrow_float(type).encode(value)};
  return saturate(type, value);
}

Scalar Scalar::lowest(ScalarType type) {
  if (is_float(type)) return {type, highest(type).bits | (all_bits(type) / 2 + 1)};
  return {type, is_signed(type) ? all_bits(type) / 2 + 1 : 0};
}

Scalar Scalar::highest(ScalarType type) {
  if (type == ScalarType::F8E5M2) return {type, narrow_float(type).largest + 1};
  if (is_float(type)) return from_double(type, kInfinity);
  if (type == ScalarType::Bool) return from_bool(true);
  return {type, is_signed(type) ? all_bits(type) / 2 : all_bits(type)};
}

int64_t Scalar::as_int() const {
  const int unused = is_signed(type) ? 64 - 8 * byte_size(type) : 0;
  return static_cast<int64_t>(bits << unused) >> unused;
}

double Scalar::as_double() const {
  if (type == ScalarType::F64) return std::bit_cast<double>(bits);
  if (type == ScalarType::F32) return std::bit_cast<float>(static_cast<uint32_t>(bits));
  if (is_float(type)) return narrow_float(type).decode(bits);
  return is_signed(type) ? static_cast<double>(as_int()) : static_cast<double>(bits);
}

std::string to_string(Scalar value) {
  if (value.type == ScalarType::Bool) return value.bits != 0 ? "true" : "false";
  if (is_signed(value.type)) return std::to_string(value.as_int());
  if (is_unsigned(value.type)) return std::to_string(value.bits);
  return std::isnan(value.as_double()) ? "nan" : fmt::format("{:g}", value.as_double());
}

Scalar convert(Scalar value, ScalarType type) {
  if (value.type == type) return value;
  if (is_float(value.type)) return Scalar::from_double(type, value.as_double());
  return is_float(type) ? integer_to_float(value, type) : Scalar::from_int(type, value.as_int());
}

std::optional<Scalar> round_to_fit(Scalar value, ScalarType type) {
  const double number = value.as_double();
  if (std::isinf(number)) {
    const Scalar end = number < 0 ? Scalar::lowest(type) : Scalar::highest(type);
    return end.as_double() == number ? std::optional(end) : std::nullopt;
  }
  const Scalar result = convert(value, type);
  // Half of a value that saturates rounds as the whole would have, given room.
  const bool saturates =
      is_float8(type) && 2 * Scalar::from_double(type, std::abs(number) / 2).as_double() >
                             Scalar::from_double(type, kInfinity).as_double();
  if (saturates || std::isinf(result.as_double())) return std::nullopt;
  return result;
}

}  // namespace tile
