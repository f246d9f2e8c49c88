#include "compiler/targets/cpu/cpu_formulas.h"

#include <cmath>
#include <limits>
#include <numbers>

namespace tile {
namespace {

using llvm::Value;
using lower::Builder;

class Formulas {
 public:
  Formulas(Builder& builder, llvm::Type* type)
      : builder_(builder), type_(type), integer_(type->getWithNewType(builder.getInt32Ty())) {}

  // 2^n * exp(r), with r = x - n ln 2.
  Value* exp(Value* x) const {
    return power(x, -104, 89, [&](Value* clamped) {
      const auto [rounded, r] = reduced(clamped);
      return scaled(exp_of_small(r, 1), rounded);
    });
  }

  Value* exp2(Value* x) const {
    return power(x, -151, 129, [&](Value* clamped) {
      Value* rounded = builder_.CreateFAdd(clamped, number(kRounder));
      Value* r = builder_.CreateFSub(clamped, builder_.CreateFSub(rounded, number(kRounder)));
      return scaled(exp_of_small(r, std::numbers::ln2), rounded);
    });
  }

  Value* log(Value* x) const {
    return logarithm(x, [&](Value* n, Value* rest) {
      return multiply_add(n, number(kLn2High),
                          multiply_add(n, number(std::numbers::ln2 - kLn2High), rest));
    });
  }

  Value* log2(Value* x) const {
    return logarithm(x, [&](Value* n, Value* rest) {
      return multiply_add(rest, number(std::numbers::log2e), n);
    });
  }

  // u / (u + 2), where u = exp(2x) - 1 is summed without that 1.
  Value* tanh(Value* x) const {
    Value* size = at_most(magnitude(x), 10);
    const auto [rounded, r] = reduced(builder_.CreateFAdd(size, size));
    Value* small = multiply_add(builder_.CreateFMul(r, r),
                                polynomial(r, 6, [](int i) { return 1 / std::tgamma(i + 3); }), r);
    Value* scale = power_of_two(builder_.CreateSub(bits(rounded), bits(number(kRounder))));
    Value* u = multiply_add(scale, small, builder_.CreateFSub(scale, number(1)));
    return builder_.CreateCopySign(builder_.CreateFDiv(u, builder_.CreateFAdd(u, number(2))), x);
  }

  // These are minimax fits, to within 2e-9: of erf(x) / x - 1 in x^2 below 1, and of log(erfc(x))
  // in x - 1 from there to 4, past which erf rounds to 1.
  Value* erf(Value* x) const {
    constexpr std::array kNear{0.128379166,   -0.376126271,    0.112836003,   -0.0268544491,
                               0.00518954422, -0.000802092195, 7.88939299e-05};
    constexpr std::array kFar{-1.84960552,   -2.63896682,    -0.843118333,  -0.0415006953,
                              0.00989089765, -0.00182616532, 0.000185574347};
    Value* size = at_most(magnitude(x), 4);
    Value* near = polynomial(builder_.CreateFMul(size, size), 6, [&](int i) { return kNear[i]; });
    const auto [rounded, r] = reduced(
        polynomial(builder_.CreateFSub(size, number(1)), 6, [&](int i) { return kFar[i]; }));
    Value* far = builder_.CreateFSub(number(1), scaled(exp_of_small(r, 1), rounded));
    return builder_.CreateCopySign(builder_.CreateSelect(builder_.CreateFCmpOGE(size, number(1)),
                                                         far, multiply_add(size, near, size)),
                                   x);
  }

 private:
  static constexpr double kRounder =
      0x1.8p23;  // Adding it leaves the nearest integer in the low bits.
  static constexpr double kLn2High = 0x1.63p-1;  // Short, so that its products with n are exact.
  static constexpr int kMantissaBits = 23;
  static constexpr int kBias = 127;

  Value* number(double value) const { return llvm::ConstantFP::get(type_, value); }
  Value* integer(int value) const { return llvm::ConstantInt::getSigned(integer_, value); }
  Value* bits(Value* value) const { return builder_.CreateBitCast(value, integer_); }
  Value* multiply_add(Value* a, Value* b, Value* c) const {
    return builder_.CreateIntrinsic(llvm::Intrinsic::fmuladd, {type_}, {a, b, c});
  }

  Value* magnitude(Value* x) const {
    return builder_.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, x);
  }
  // It keeps a NaN.
  Value* at_most(Value* x, double most) const {
    return builder_.CreateSelect(builder_.CreateFCmpOGT(x, number(most)), number(most), x);
  }
  Value* power_of_two(Value* n) const {
    return builder_.CreateBitCast(
        builder_.CreateShl(builder_.CreateAdd(n, integer(kBias)), kMantissaBits), type_);
  }

  // n + kRounder and r, where x = n ln 2 + r.
  std::pair<Value*, Value*> reduced(Value* x) const {
    Value* rounded = multiply_add(x, number(std::numbers::log2e), number(kRounder));
    Value* n = builder_.CreateFSub(rounded, number(kRounder));
    return {rounded, multiply_add(n, number(kLn2High - std::numbers::ln2),
                                  multiply_add(n, number(-kLn2High), x))};
  }

  // With x = 2^n (1 + f), `combine` gets n and log(1 + f), which is 2 atanh(s) for s = f / (2 + f).
  Value* logarithm(Value* x, llvm::function_ref<Value*(Value*, Value*)> combine) const {
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    Value* is_subnormal = builder_.CreateFCmpOLT(x, number(0x1p-126));
    Value* normal = bits(
        builder_.CreateFMul(x, builder_.CreateSelect(is_subnormal, number(0x1p23), number(1))));
    Value* n = builder_.CreateAShr(
        builder_.CreateSub(normal, bits(number(std::numbers::sqrt2 / 2))), kMantissaBits);
    Value* f = builder_.CreateFSub(
        builder_.CreateBitCast(builder_.CreateSub(normal, builder_.CreateShl(n, kMantissaBits)),
                               type_),
        number(1));
    n = builder_.CreateSub(n,
                           builder_.CreateSelect(is_subnormal, integer(kMantissaBits), integer(0)));
    Value* s = builder_.CreateFDiv(f, builder_.CreateFAdd(f, number(2)));
    Value* square = builder_.CreateFMul(s, s);
    // 2s = f - s f, so the largest term is exact.
    Value* series = polynomial(square, 3, [](int i) { return 2.0 / (2 * i + 3); });
    Value* rest = multiply_add(s, multiply_add(square, series, builder_.CreateFNeg(f)), f);
    Value* special =
        builder_.CreateSelect(builder_.CreateFCmpOEQ(x, number(0)), number(-kInfinity),
                              builder_.CreateSelect(builder_.CreateFCmpOLT(x, number(0)),
                                                    llvm::ConstantFP::getNaN(type_), x));
    return builder_.CreateSelect(builder_.CreateAnd(builder_.CreateFCmpOGT(x, number(0)),
                                                    builder_.CreateFCmpOLT(x, number(kInfinity))),
                                 combine(builder_.CreateSIToFP(n, type_), rest), special);
  }

  // The sum of `coefficient(i) * x^i`, for i up to `degree`.
  Value* polynomial(Value* x, int degree, llvm::function_ref<double(int)> coefficient) const {
    Value* sum = number(coefficient(degree));
    for (int i = degree - 1; i >= 0; --i) sum = multiply_add(sum, x, number(coefficient(i)));
    return sum;
  }

  // exp(rate * r), where that exponent is within ln 2 / 2 of 0.
  Value* exp_of_small(Value* r, double rate) const {
    return polynomial(r, 7, [&](int i) { return std::pow(rate, i) / std::tgamma(i + 1); });
  }

  // Beyond these bounds a power is 0 or infinite. Underflowing is slow, and masked scores are often
  // -inf.
  Value* power(Value* x, double least, double most,
               llvm::function_ref<Value*(Value*)> between) const {
    Value* vanishes = builder_.CreateFCmpOLT(x, number(least));
    x = at_most(builder_.CreateSelect(vanishes, number(0), x), most);
    return builder_.CreateSelect(vanishes, number(0), between(x));
  }

  // By 2^n, where `rounded` is n + kRounder. In two halves, since 2^n itself may be out of range.
  Value* scaled(Value* value, Value* rounded) const {
    Value* n = builder_.CreateSub(bits(rounded), bits(number(kRounder)));
    Value* half = builder_.CreateAShr(n, 1);
    return builder_.CreateFMul(builder_.CreateFMul(value, power_of_two(half)),
                               power_of_two(builder_.CreateSub(n, half)));
  }

  Builder& builder_;
  llvm::Type* type_;
  llvm::Type* integer_;
};

}  // namespace

Value* apply_formula(Builder& builder, ScalarOp op, Value* x) {
  if (!x->getType()->getScalarType()->isFloatTy()) return nullptr;
  const Formulas formulas(builder, x->getType());
  switch (op) {
    case ScalarOp::Exp:
      return formulas.exp(x);
    case ScalarOp::Exp2:
      return formulas.exp2(x);
    case ScalarOp::Log:
      return formulas.log(x);
    case ScalarOp::Log2:
      return formulas.log2(x);
    case ScalarOp::Tanh:
      return formulas.tanh(x);
    case ScalarOp::Erf:
      return formulas.erf(x);
    default:
      return nullptr;
  }
}

}  // namespace tile
