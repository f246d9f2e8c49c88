// The language's defined arithmetic. It must agree with `evaluate` in runtime/abi/scalar.h.
#include <llvm/IR/Intrinsics.h>

#include "compiler/lower/ops.h"

namespace tile::lower {
namespace {

using enum ScalarOp;
using llvm::Value;
namespace Intrinsic = llvm::Intrinsic;

bool is_half(ScalarType type) { return is_float(type) && byte_size(type) == 2; }
bool is_narrow(ScalarType type) { return is_half(type) || is_float8(type); }

Value* integer_like(const Value* model, int64_t value) {
  return llvm::ConstantInt::getSigned(model->getType(), value, true);
}

class Arithmetic {
 public:
  explicit Arithmetic(Emitter& emitter) : emitter_(emitter), builder_(emitter.builder()) {}

  Value* apply(ScalarOp op, ScalarType type, ScalarType result, llvm::ArrayRef<Value*> operands) {
    if (op == Select) return builder_.CreateSelect(operands[0], operands[1], operands[2]);
    if (op == Convert) return convert(operands[0], type, result);
    if (op == Bitcast) return bitcast(operands[0], type, result);
    if (is_half(type)) return on_halves(op, type, operands);
    if (is_comparison(op)) return compare(op, type, operands[0], operands[1]);
    return is_float(type) ? on_floats(op, operands)
                          : on_integers(op, is_signed(type), operands.front(), operands.back());
  }

 private:
  llvm::Type* type_like(ScalarType type, const Value* model) {
    return shaped_like(emitter_.type_of(type), model);
  }

  Value* bitcast(Value* value, ScalarType from, ScalarType to) {
    if (from == ScalarType::Bool) return convert(value, from, to == from ? to : ScalarType::U8);
    if (to == ScalarType::Bool) return convert(value, ScalarType::U8, to);
    return builder_.CreateBitCast(value, type_like(to, value));
  }

  Value* convert(Value* value, ScalarType from, ScalarType to) {
    if (from == to) return value;
    if (is_narrow(from)) return convert(emitter_.device().widen(from, value), ScalarType::F32, to);
    // An integer that f32 would round is far past where an 8-bit float saturates.
    if (is_float8(to) && !is_float(from))
      return emitter_.device().narrow(to, convert(value, from, ScalarType::F32));
    if (is_narrow(to)) return emitter_.device().narrow(to, to_f32_for_narrowing(value, from));
    llvm::Type* type = type_like(to, value);
    Value* zero = llvm::Constant::getNullValue(value->getType());
    if (to == ScalarType::Bool) return compare(Ne, from, value, zero);
    if (is_float(from) && is_float(to)) return builder_.CreateFPCast(value, type);
    if (is_float(to))
      return is_signed(from) ? builder_.CreateSIToFP(value, type)
                             : builder_.CreateUIToFP(value, type);
    if (!is_float(from)) return builder_.CreateIntCast(value, type, is_signed(from));
    return builder_.CreateIntrinsic(is_signed(to) ? Intrinsic::fptosi_sat : Intrinsic::fptoui_sat,
                                    {type, value->getType()}, {value});
  }

  // Rounding to nearest twice can go the wrong way. Rounding to an odd last bit first cannot.
  Value* to_f32_for_narrowing(Value* value, ScalarType from) {
    if (from == ScalarType::F32 || byte_size(from) <= 2)
      return convert(value, from, ScalarType::F32);
    Value* wide = to_f64_for_narrowing(value, from);
    Value* nearest = convert(wide, ScalarType::F64, ScalarType::F32);
    Value* back = convert(nearest, ScalarType::F32, ScalarType::F64);
    Value* bits = bitcast(nearest, ScalarType::F32, ScalarType::U32);
    Value* went_up = builder_.CreateFCmpOGT(on_floats(Abs, back), on_floats(Abs, wide));
    Value* odd = builder_.CreateOr(
        builder_.CreateSub(bits, builder_.CreateZExt(went_up, bits->getType())), 1);
    return bitcast(builder_.CreateSelect(builder_.CreateFCmpONE(back, wide), odd, bits),
                   ScalarType::U32, ScalarType::F32);
  }

  // Where an integer is too long for an f64, one bit stands for all of its lowest 12.
  Value* to_f64_for_narrowing(Value* value, ScalarType from) {
    Value* nearest = convert(value, from, ScalarType::F64);
    if (is_float(from) || byte_size(from) < 8) return nearest;
    constexpr int64_t kLow = 0x7FF;
    Value* carried = builder_.CreateAdd(builder_.CreateAnd(value, kLow), integer_like(value, kLow));
    Value* odd = builder_.CreateAnd(builder_.CreateOr(value, carried), integer_like(value, ~kLow));
    Value* is_exact = builder_.CreateFCmpOLT(on_floats(Abs, nearest),
                                             llvm::ConstantFP::get(nearest->getType(), 0x1p53));
    return builder_.CreateSelect(is_exact, nearest, convert(odd, from, ScalarType::F64));
  }

  Value* on_halves(ScalarOp op, ScalarType type, llvm::ArrayRef<Value*> operands) {
    constexpr uint64_t kSign = 0x8000;
    if (op == Neg) return builder_.CreateXor(operands[0], kSign);
    if (op == Abs) return builder_.CreateAnd(operands[0], kSign - 1);
    Items wide;
    for (Value* operand : operands) wide.push_back(emitter_.device().widen(type, operand));
    if (is_comparison(op)) return compare(op, ScalarType::F32, wide[0], wide[1]);
    return emitter_.device().narrow(type, on_floats(op, wide));
  }

  Value* compare(ScalarOp op, ScalarType type, Value* a, Value* b) {
    using enum llvm::CmpInst::Predicate;
    constexpr std::array kFloat{FCMP_OEQ, FCMP_UNE, FCMP_OLT, FCMP_OLE, FCMP_OGT, FCMP_OGE};
    constexpr std::array kSigned{ICMP_EQ, ICMP_NE, ICMP_SLT, ICMP_SLE, ICMP_SGT, ICMP_SGE};
    constexpr std::array kUnsigned{ICMP_EQ, ICMP_NE, ICMP_ULT, ICMP_ULE, ICMP_UGT, ICMP_UGE};
    const auto& predicates = is_float(type) ? kFloat : is_signed(type) ? kSigned : kUnsigned;
    return builder_.CreateCmp(predicates[static_cast<int>(op) - static_cast<int>(Eq)], a, b);
  }

  Value* on_floats(ScalarOp op, llvm::ArrayRef<Value*> operands) {
    Value* a = operands.front();
    Value* b = operands.back();
    const auto intrinsic = [&](Intrinsic::ID id) {
      return builder_.CreateIntrinsic(id, {a->getType()}, operands);
    };
    switch (op) {
      case Add:
        return builder_.CreateFAdd(a, b);
      case Sub:
        return builder_.CreateFSub(a, b);
      case Mul:
        return builder_.CreateFMul(a, b);
      case Div:
        return builder_.CreateFDiv(a, b);
      case Neg:
        return builder_.CreateFNeg(a);
      case Abs:
        return intrinsic(Intrinsic::fabs);
      case Min:
        return intrinsic(Intrinsic::minimum);
      case Max:
        return intrinsic(Intrinsic::maximum);
      case Fma:
        return intrinsic(Intrinsic::fma);
      case Sqrt:
        return intrinsic(Intrinsic::sqrt);
      case Floor:
        return intrinsic(Intrinsic::floor);
      case Ceil:
        return intrinsic(Intrinsic::ceil);
      case Round:
        return intrinsic(Intrinsic::roundeven);
      case Trunc:
        return intrinsic(Intrinsic::trunc);
      default:
        return emitter_.device().math(op, operands);
    }
  }

  Value* on_integers(ScalarOp op, bool sign, Value* a, Value* b) {
    switch (op) {
      case Add:
        return builder_.CreateAdd(a, b);
      case Sub:
        return builder_.CreateSub(a, b);
      case Mul:
        return builder_.CreateMul(a, b);
      case Div:
        return divide(sign, a, b);
      case Rem:
        return remainder(sign, a, b);
      case Neg:
        return builder_.CreateNeg(a);
      case Abs:
        return sign ? builder_.CreateBinaryIntrinsic(Intrinsic::abs, a, builder_.getFalse()) : a;
      case Min:
        return builder_.CreateBinaryIntrinsic(sign ? Intrinsic::smin : Intrinsic::umin, a, b);
      case Max:
        return builder_.CreateBinaryIntrinsic(sign ? Intrinsic::smax : Intrinsic::umax, a, b);
      case MulHigh:
        return high_product(sign, a, b);
      case And:
        return builder_.CreateAnd(a, b);
      case Or:
        return builder_.CreateOr(a, b);
      case Xor:
        return builder_.CreateXor(a, b);
      case Not:
        return builder_.CreateNot(a);
      case Shl:
      case Shr:
        return shift(op, sign, a, b);
      case Popcount:
        return builder_.CreateUnaryIntrinsic(Intrinsic::ctpop, a);
      case Clz:
        return builder_.CreateBinaryIntrinsic(Intrinsic::ctlz, a, builder_.getFalse());
      default:
        return builder_.CreateBinaryIntrinsic(Intrinsic::cttz, a, builder_.getFalse());
    }
  }

  // Hardware traps on 0, and on -1 with the least dividend. Those divide by 1 instead.
  Value* safe_divisor(bool sign, Value* b) {
    Value* traps = builder_.CreateIsNull(b);
    if (sign) traps = builder_.CreateOr(traps, builder_.CreateICmpEQ(b, integer_like(b, -1)));
    return builder_.CreateSelect(traps, integer_like(b, 1), b);
  }

  Value* divide(bool sign, Value* a, Value* b) {
    Value* divisor = safe_divisor(sign, b);
    Value* quotient = sign ? builder_.CreateSDiv(a, divisor) : builder_.CreateUDiv(a, divisor);
    return builder_.CreateSelect(builder_.CreateICmpEQ(divisor, b), quotient,
                                 builder_.CreateMul(a, b));
  }

  Value* remainder(bool sign, Value* a, Value* b) {
    Value* divisor = safe_divisor(sign, b);
    Value* rest = sign ? builder_.CreateSRem(a, divisor) : builder_.CreateURem(a, divisor);
    return builder_.CreateSelect(builder_.CreateIsNull(b), a, rest);
  }

  Value* high_product(bool sign, Value* a, Value* b) {
    llvm::Type* wide = a->getType()->getExtendedType();
    Value* product = builder_.CreateMul(builder_.CreateIntCast(a, wide, sign),
                                        builder_.CreateIntCast(b, wide, sign));
    return builder_.CreateTrunc(builder_.CreateLShr(product, a->getType()->getScalarSizeInBits()),
                                a->getType());
  }

  Value* shift(ScalarOp op, bool sign, Value* a, Value* count) {
    const int64_t width = a->getType()->getScalarSizeInBits();
    Value* in_range = builder_.CreateICmpULT(count, integer_like(count, width));
    // Clamped even where the result is then dropped: LLVM would otherwise make a shift and its
    // guard, ours or the user's, one GPU shift, which sees only the low 32 bits of a 64-bit count.
    Value* clamped =
        builder_.CreateBinaryIntrinsic(Intrinsic::umin, count, integer_like(count, width - 1));
    Value* amount = builder_.CreateZExtOrTrunc(clamped, a->getType());
    if (op == Shr && sign) return builder_.CreateAShr(a, amount);
    Value* shifted = op == Shl ? builder_.CreateShl(a, amount) : builder_.CreateLShr(a, amount);
    return builder_.CreateSelect(in_range, shifted, integer_like(a, 0));
  }

  Emitter& emitter_;
  Builder& builder_;
};

}  // namespace

Value* compute(Emitter& emitter, ScalarOp op, ScalarType operand_type, ScalarType result_type,
               llvm::ArrayRef<Value*> operands) {
  return Arithmetic(emitter).apply(op, operand_type, result_type, operands);
}

}  // namespace tile::lower
