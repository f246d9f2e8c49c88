#include "compiler/targets/nvptx/nvptx_float8.h"

#include <llvm/IR/IntrinsicsNVPTX.h>

#include "compiler/lower/llvm_values.h"
#include "compiler/targets/float8.h"

namespace tile {
namespace {

using llvm::Value;
using namespace lower;
namespace Intrinsic = llvm::Intrinsic;

}  // namespace

Value* widen_float8_on_gpu(Builder& builder, const Arch& arch, ScalarType type, Value* bits) {
  if (!arch.has(kFloat8Conversion)) {
    return on_each_element(builder, {bits},
                           [&](const Items& one) { return widen_float8(builder, type, one[0]); });
  }
  const bool is_pair = bits->getType()->isVectorTy();
  Value* pair = is_pair ? builder.CreateBitCast(bits, builder.getInt16Ty())
                        : builder.CreateZExt(bits, builder.getInt16Ty());
  Value* halves =
      builder.CreateIntrinsic(type == ScalarType::F8E4M3 ? Intrinsic::nvvm_e4m3x2_to_f16x2_rn
                                                         : Intrinsic::nvvm_e5m2x2_to_f16x2_rn,
                              {pair});
  if (!is_pair) halves = builder.CreateExtractElement(halves, uint64_t{0});
  return builder.CreateFPExt(halves, shaped_like(builder.getFloatTy(), bits));
}

Value* narrow_to_float8_on_gpu(Builder& builder, const Arch& arch, ScalarType type, Value* value) {
  if (!arch.has(kFloat8Conversion)) {
    return on_each_element(builder, {value}, [&](const Items& one) {
      return narrow_to_float8(builder, type, one[0]);
    });
  }
  // The first operand goes to the high byte.
  const Items values = unpack(builder, value);
  Value* pair =
      builder.CreateIntrinsic(type == ScalarType::F8E4M3 ? Intrinsic::nvvm_ff_to_e4m3x2_rn
                                                         : Intrinsic::nvvm_ff_to_e5m2x2_rn,
                              {values.back(), values.front()});
  llvm::Type* result = shaped_like(builder.getInt8Ty(), value);
  return values.size() == 2 ? builder.CreateBitCast(pair, result)
                            : builder.CreateTrunc(pair, result);
}

}  // namespace tile
