#include "compiler/targets/nvptx/user_assembly.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "compiler/targets/nvptx/assembly.h"
#include "runtime/abi/assembly_marks.h"

namespace tile {
namespace {

// PTX has no registers of 8 bits.
llvm::Type* register_type(llvm::Type* type) {
  return type->isIntegerTy(8) ? type->getExtendedType() : type;
}

std::string constraint_of(const llvm::Type* type) {
  if (type->isFloatTy()) return "f";
  if (type->isDoubleTy()) return "d";
  const unsigned bits = type->getIntegerBitWidth();
  return bits == 1 ? "b" : bits <= 16 ? "h" : bits == 32 ? "r" : "l";
}

}  // namespace

lower::Items user_assembly(lower::Builder& builder, const ir::Op& op,
                           llvm::ArrayRef<llvm::Type*> results, const lower::Items& operands) {
  std::vector<std::string> constraints;
  llvm::SmallVector<llvm::Type*> types;
  for (llvm::Type* type : results) {
    // The text may write a result before it has read every operand.
    constraints.push_back("=&" + constraint_of(type));
    types.push_back(register_type(type));
  }
  lower::Items registers;
  for (size_t i = 0; i < operands.size(); ++i) {
    llvm::Type* type = operands[i]->getType();
    constraints.push_back(constraint_of(type));
    registers.push_back(is_signed(op.operands[i]->type.element)
                            ? builder.CreateSExt(operands[i], register_type(type))
                            : builder.CreateZExt(operands[i], register_type(type)));
  }
  const bool is_single = types.size() == 1;
  // The braces keep the text's own registers apart from those of its other uses.
  llvm::Value* call = assembly(
      builder, is_single ? types[0] : llvm::StructType::get(builder.getContext(), types),
      fmt::format("{{ {} }}{}", op.get<ir::Assembly>().text, assembly_mark(op.span.location())),
      fmt::format("{}", fmt::join(constraints, ",")), registers, false);
  lower::Items values;
  for (unsigned i = 0; i < results.size(); ++i)
    values.push_back(
        builder.CreateTrunc(is_single ? call : builder.CreateExtractValue(call, i), results[i]));
  return values;
}

}  // namespace tile
