#include "compiler/targets/cpu/cpu_math.h"

#include "compiler/lower/llvm_values.h"
#include "compiler/targets/cpu/cpu_formulas.h"
#include "compiler/targets/float8.h"
#include "compiler/targets/library_math.h"

namespace tile {

using llvm::Value;
using lower::Builder;
using lower::shaped_like;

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
  if (Value* result = apply_formula(builder, op, x)) return result;
  return call_library(builder, "", op, operands);
}

}  // namespace tile
