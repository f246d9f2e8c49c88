#pragma once

#include <tilert/dlpack.h>

#include "runtime/abi/scalar.h"

namespace tile::api {

inline std::optional<ScalarType> element_type(DLDataType type) {
  constexpr auto code_of = [](int kind, int bits) { return kind << 8 | bits; };
  if (type.lanes != 1) return std::nullopt;
  using enum ScalarType;
  // clang-format off
  switch (code_of(type.code, type.bits)) {
    case code_of(kDLBool, 8): return Bool;
    case code_of(kDLInt, 8): return I8;
    case code_of(kDLInt, 16): return I16;
    case code_of(kDLInt, 32): return I32;
    case code_of(kDLInt, 64): return I64;
    case code_of(kDLUInt, 8): return U8;
    case code_of(kDLUInt, 16): return U16;
    case code_of(kDLUInt, 32): return U32;
    case code_of(kDLUInt, 64): return U64;
    case code_of(kDLFloat8_e4m3fn, 8): return F8E4M3;
    case code_of(kDLFloat8_e5m2, 8): return F8E5M2;
    case code_of(kDLBfloat, 16): return BF16;
    case code_of(kDLFloat, 16): return F16;
    case code_of(kDLFloat, 32): return F32;
    case code_of(kDLFloat, 64): return F64;
    default: return std::nullopt;
  }
  // clang-format on
}

}  // namespace tile::api
