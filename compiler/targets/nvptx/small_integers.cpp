// The f32 2^23 + n has n for its mantissa. So f32((word >> 4 & 15) - 8) is the float with the bits
// (word & 0xf0) | bits(2^19), less 2^19 + 8: one `lop3` and one `add`, both exact.
#include "compiler/targets/nvptx/small_integers.h"

#include <llvm/IR/InstIterator.h>
#include <llvm/IR/PatternMatch.h>

#include <bit>
#include <cmath>

#include "compiler/targets/nvptx/assembly.h"

namespace tile {
namespace {

using llvm::Value;
using namespace llvm::PatternMatch;

constexpr int kMantissaBits = 23;
constexpr int kHalfWord = 16;

// The bits `mask` of `source >> shift`.
struct Field {
  Value* source;
  unsigned shift;
  uint64_t mask;
};

unsigned bits_of(const Value* value) { return value->getType()->getScalarSizeInBits(); }

// Follows a value back to the widest one that holds its bits.
Field field_of(Value* value) {
  Field field{value, 0, llvm::maxUIntN(bits_of(value))};
  for (Value* source = nullptr;; field.source = source) {
    uint64_t number = 0;
    if (match(field.source, m_And(m_Value(source), m_ConstantInt(number)))) {
      field.mask &= number >> field.shift;
      continue;
    }
    if (!match(field.source, m_LShr(m_Value(source), m_ConstantInt(number))) &&
        !match(field.source, m_CombineOr(m_ZExt(m_Value(source)), m_Trunc(m_Value(source)))))
      return field;
    if (bits_of(source) > 64 || field.shift + number >= bits_of(source)) return field;
    field.shift += number;
    field.mask &= llvm::maxUIntN(bits_of(source) - field.shift);
  }
}

// The 32 bits around the field, in which it lies below the exponent.
Value* word_of(lower::Builder& builder, Field& field) {
  Value* word = field.source;
  // Neighbours in a vector share a register.
  uint64_t index = 0;
  if (Value* vector = nullptr; match(word, m_ExtractElt(m_Value(vector), m_ConstantInt(index)))) {
    const uint64_t bits = vector->getType()->getPrimitiveSizeInBits();
    if (bits_of(word) < 32 && bits % 32 == 0) {
      field.shift += index * bits_of(word) % 32;
      word = builder.CreateExtractElement(
          builder.CreateBitCast(vector,
                                llvm::FixedVectorType::get(builder.getInt32Ty(), bits / 32)),
          index * bits_of(word) / 32);
    }
  }
  if (field.shift + std::bit_width(field.mask) > kMantissaBits) {
    const unsigned whole = field.shift / kHalfWord * kHalfWord;
    const unsigned down =
        field.shift - whole + std::bit_width(field.mask) > kMantissaBits ? field.shift : whole;
    word = builder.CreateLShr(word, down);
    field.shift -= down;
  }
  return builder.CreateZExtOrTrunc(word, builder.getInt32Ty());
}

void convert(llvm::Instruction& conversion) {
  Value* integer = conversion.getOperand(0);
  const bool is_signed = conversion.getOpcode() == llvm::Instruction::SIToFP;
  if (!integer->getType()->isIntegerTy() || bits_of(integer) == 1 || bits_of(integer) > 32) return;
  int64_t bias = 0;
  const llvm::APInt* added = nullptr;
  if (Value* plain = nullptr;
      is_signed && match(integer, m_NSWAdd(m_Value(plain), m_APInt(added)))) {
    bias = added->getSExtValue();
    integer = plain;
  }
  Field field = field_of(integer);
  if (std::bit_width(field.mask) > kHalfWord || std::abs(bias) > 1 << kHalfWord ||
      (is_signed && field.mask >> (bits_of(integer) - 1) != 0))
    return;
  lower::Builder builder(&conversion);
  Value* word = word_of(builder, field);
  const float unit = std::ldexp(1.0F, kMantissaBits - static_cast<int>(field.shift));
  Value* biased =
      assembly(builder, builder.getFloatTy(), "lop3.b32 $0, $1, $2, $3, 0xea;", "=f,r,n,n",
               {word, builder.getInt32(field.mask << field.shift),
                builder.getInt32(std::bit_cast<uint32_t>(unit))},
               false);
  conversion.replaceAllUsesWith(builder.CreateFAdd(
      biased, llvm::ConstantFP::get(builder.getFloatTy(), static_cast<double>(bias) - unit)));
  conversion.eraseFromParent();
}

}  // namespace

void convert_fields_by_addition(llvm::Module& module) {
  for (llvm::Function& function : module) {
    for (llvm::Instruction& each : llvm::make_early_inc_range(llvm::instructions(function))) {
      if (each.getType()->isFloatTy() && llvm::isa<llvm::SIToFPInst, llvm::UIToFPInst>(each))
        convert(each);
    }
  }
}

}  // namespace tile
