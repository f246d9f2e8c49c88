#include "compiler/targets/cpu/cpu_math.h"

#include <cmath>
#include <numbers>

#include "compiler/lower/llvm_values.h"
#include "compiler/targets/float8.h"
#include "compiler/targets/library_math.h"

namespace tile {
namespace {

using llvm::Value;
using lower::Builder;
using lower::shaped_like;

// exp(x) = 2^n * exp(r), with r = x - n ln 2 small enough for seven terms of the series.
Value* exp_f32(Builder& builder, Value* x) {
  constexpr double kLeast = -104;  // Beyond these the result is 0 or infinite.
  constexpr double kMost = 89;
  constexpr double kRounder = 0x1.8p23;   // Adding it leaves the nearest integer in the low bits.
  constexpr double kLn2High = 0x1.63p-1;  // Short, so that its products with n are exact.
  constexpr int kTerms = 7;
  const auto number = [&](double value) { return llvm::ConstantFP::get(x->getType(), value); };
  const auto multiply_add = [&](Value* a, Value* b, Value* c) {
    return builder.CreateIntrinsic(llvm::Intrinsic::fmuladd, {x->getType()}, {a, b, c});
  };
  // Underflowing is slow, and masked scores are often -inf.
  Value* vanishes = builder.CreateFCmpOLT(x, number(kLeast));
  x = builder.CreateSelect(vanishes, number(0), x);
  x = builder.CreateSelect(builder.CreateFCmpOGT(x, number(kMost)), number(kMost), x);
  Value* rounded = multiply_add(x, number(std::numbers::log2e), number(kRounder));
  Value* n = builder.CreateFSub(rounded, number(kRounder));
  Value* r =
      multiply_add(n, number(kLn2High - std::numbers::ln2), multiply_add(n, number(-kLn2High), x));
  Value* result = number(1 / std::tgamma(kTerms + 1));
  for (int term = kTerms - 1; term >= 0; --term)
    result = multiply_add(result, r, number(1 / std::tgamma(term + 1)));
  // In two halves, since 2^n itself may be out of range.
  llvm::Type* integer = shaped_like(builder.getInt32Ty(), x);
  Value* power = builder.CreateSub(builder.CreateBitCast(rounded, integer),
                                   builder.CreateBitCast(number(kRounder), integer));
  Value* half = builder.CreateAShr(power, 1);
  for (Value* exponent : {half, builder.CreateSub(power, half)}) {
    Value* bits =
        builder.CreateShl(builder.CreateAdd(exponent, llvm::ConstantInt::get(integer, 127)), 23);
    result = builder.CreateFMul(result, builder.CreateBitCast(bits, x->getType()));
  }
  return builder.CreateSelect(vanishes, number(0), result);
}

}  // namespace

Value* widen_on_cpu(Builder& builder, ScalarType type, Value* bits) {
  if (is_float8(type)) return widen_float8(builder, type, bits);
  llvm::Type* result = shaped_like(builder.getFloatTy(), bits);
  if (type == ScalarType::F16)
    return builder.CreateFPExt(builder.CreateBitCast(bits, shaped_like(builder.getHalfTy(), bits)),
                               result);
  return builder.CreateBitCast(
      builder.CreateShl(builder.CreateZExt(bits, shaped_like(builder.getInt32Ty(), bits)), 16),
      result);
}

Value* narrow_on_cpu(Builder& builder, ScalarType type, Value* value) {
  if (is_float8(type)) return narrow_to_float8(builder, type, value);
  llvm::Type* result = shaped_like(builder.getInt16Ty(), value);
  if (type == ScalarType::F16)
    return builder.CreateBitCast(
        builder.CreateFPTrunc(value, shaped_like(builder.getHalfTy(), value)), result);
  constexpr uint64_t kAlmostHalf = 0x7FFF;  // Also the bits of a NaN.
  Value* bits = builder.CreateBitCast(value, shaped_like(builder.getInt32Ty(), value));
  Value* almost_half = llvm::ConstantInt::get(bits->getType(), kAlmostHalf);
  Value* is_odd = builder.CreateAnd(builder.CreateLShr(bits, 16), 1);
  Value* rounded =
      builder.CreateLShr(builder.CreateAdd(bits, builder.CreateAdd(is_odd, almost_half)), 16);
  return builder.CreateTrunc(
      builder.CreateSelect(builder.CreateFCmpUNO(value, value), almost_half, rounded), result);
}

Value* math_on_cpu(Builder& builder, ScalarOp op, llvm::ArrayRef<Value*> operands) {
  op = accurate_form(op);
  Value* x = operands[0];
  if (op == ScalarOp::Div) return builder.CreateFDiv(x, operands[1]);
  if (op == ScalarOp::Rsqrt) {
    return builder.CreateFDiv(llvm::ConstantFP::get(x->getType(), 1),
                              builder.CreateUnaryIntrinsic(llvm::Intrinsic::sqrt, x));
  }
  if (op == ScalarOp::Exp && x->getType()->getScalarType()->isFloatTy()) return exp_f32(builder, x);
  return call_library(builder, "", op, operands);
}

}  // namespace tile
