#pragma once

#include <tilert/dlpack.h>

#include "runtime/abi/scalar.h"

namespace tile::api {

inline std::optional<ScalarType> element_type(DLDataType type) {
  // By number, since older versions of dlpack.h lack some of the names.
  enum : uint8_t {
    kInt = 0,
    kUInt = 1,
    kFloat = 2,
    kBfloat = 4,
    kBool = 6,
    kE4M3 = 10,
    kE5M2 = 12
  };
  constexpr auto code_of = [](int kind, int bits) { return kind << 8 | bits; };
  if (type.lanes != 1) return std::nullopt;
  using enum ScalarType;
  // clang-format off
  switch (code_of(type.code, type.bits)) {
    case code_of(kBool, 8): return Bool;
    case code_of(kInt, 8): return I8;
    case code_of(kInt, 16): return I16;
    case code_of(kInt, 32): return I32;
    case code_of(kInt, 64): return I64;
    case code_of(kUInt, 8): return U8;
    case code_of(kUInt, 16): return U16;
    case code_of(kUInt, 32): return U32;
    case code_of(kUInt, 64): return U64;
    case code_of(kE4M3, 8): return F8E4M3;
    case code_of(kE5M2, 8): return F8E5M2;
    case code_of(kBfloat, 16): return BF16;
    case code_of(kFloat, 16): return F16;
    case code_of(kFloat, 32): return F32;
    case code_of(kFloat, 64): return F64;
    default: return std::nullopt;
  }
  // clang-format on
}

}  // namespace tile::api
