#pragma once

#include <llvm/IR/InlineAsm.h>

#include "compiler/lower/llvm_values.h"

namespace tile {

inline llvm::CallInst* assembly(lower::Builder& builder, llvm::Type* result,
                                const std::string& text, const std::string& constraints,
                                const lower::Items& operands, bool has_effects) {
  const auto types = lower::types_of(operands);
  llvm::CallInst* call =
      builder.CreateCall(llvm::InlineAsm::get(llvm::FunctionType::get(result, types, false), text,
                                              constraints, has_effects),
                         operands);
  call->setDoesNotThrow();
  call->addFnAttr(llvm::Attribute::WillReturn);
  if (!has_effects) call->setDoesNotAccessMemory();
  return call;
}

}  // namespace tile
