#include "compiler/targets/float8.h"

#include <cmath>

#include "compiler/lower/llvm_values.h"

namespace tile {
namespace {

using llvm::Value;
using lower::Builder;
using lower::shaped_like;

constexpr uint64_t kSign = 0x80;
constexpr uint64_t kNan = 0x7F;

Value* integer_like(const Value* model, uint64_t value) {
  return llvm::ConstantInt::get(model->getType(), value);
}

Value* from_f16_bits(Builder& builder, Value* bits) {
  return builder.CreateFPExt(builder.CreateBitCast(bits, shaped_like(builder.getHalfTy(), bits)),
                             shaped_like(builder.getFloatTy(), bits));
}

}  // namespace

// An f8e5m2 is the top half of an f16. An f8e4m3's exponent and fraction, put in an f16's places,
// make a 256th of its value, subnormal or not.
Value* widen_float8(Builder& builder, ScalarType type, Value* bits) {
  Value* wide = builder.CreateSExt(bits, shaped_like(builder.getInt16Ty(), bits));
  if (type == ScalarType::F8E5M2) return from_f16_bits(builder, builder.CreateShl(wide, 8));
  constexpr uint64_t kTopOfExponent = 0x4000;  // Here it holds a copy of the sign.
  constexpr uint64_t kF16Nan = 0x7FFF;
  Value* placed = builder.CreateAnd(builder.CreateShl(wide, 7), 0xFFFF ^ kTopOfExponent);
  Value* is_nan = builder.CreateICmpEQ(builder.CreateAnd(wide, kNan), integer_like(wide, kNan));
  Value* small =
      from_f16_bits(builder, builder.CreateSelect(is_nan, integer_like(wide, kF16Nan), placed));
  return builder.CreateFMul(small, llvm::ConstantFP::get(small->getType(), 256));
}

Value* narrow_to_float8(Builder& builder, ScalarType type, Value* value) {
  const int fraction_bits = type == ScalarType::F8E4M3 ? 3 : 2;
  const int dropped_bits = 23 - fraction_bits;
  const double least = Scalar{type, 1}.as_double();
  const double least_normal = std::ldexp(least, fraction_bits);
  const double largest = Scalar::from_double(type, INFINITY).as_double();

  Value* bits = builder.CreateBitCast(value, shaped_like(builder.getInt32Ty(), value));
  const auto bits_of = [&](double number) {
    return integer_like(bits, Scalar::from_double(ScalarType::F32, number).bits);
  };
  Value* magnitude = builder.CreateBinaryIntrinsic(
      llvm::Intrinsic::umin, builder.CreateAnd(bits, 0x7FFFFFFF), bits_of(largest));

  // Half the least normal number has the exponent that must become 0.
  Value* rebased = builder.CreateSub(magnitude, bits_of(least_normal / 2));
  Value* is_odd = builder.CreateAnd(builder.CreateLShr(magnitude, dropped_bits), 1);
  Value* almost_half = integer_like(bits, (1U << (dropped_bits - 1)) - 1);
  Value* normal = builder.CreateLShr(
      builder.CreateAdd(rebased, builder.CreateAdd(almost_half, is_odd)), dropped_bits);

  // Adding it leaves the nearest multiple of `least` in the low bits.
  Value* rounder = llvm::ConstantFP::get(value->getType(), std::ldexp(least, 23));
  Value* subnormal = builder.CreateBitCast(
      builder.CreateFAdd(builder.CreateBitCast(magnitude, value->getType()), rounder),
      bits->getType());

  Value* rounded = builder.CreateSelect(builder.CreateICmpULT(magnitude, bits_of(least_normal)),
                                        subnormal, normal);
  Value* result = builder.CreateOr(rounded, builder.CreateAnd(builder.CreateLShr(bits, 24), kSign));
  return builder.CreateTrunc(
      builder.CreateSelect(builder.CreateFCmpUNO(value, value), integer_like(bits, kNan), result),
      shaped_like(builder.getInt8Ty(), value));
}

}  // namespace tile
