#include "compiler/targets/library_math.h"

#include <fmt/format.h>
#include <llvm/IR/Module.h>

#include "compiler/lower/llvm_values.h"

namespace tile {

ScalarOp accurate_form(ScalarOp op) {
  llvm::StringRef name = info(op).name;
  return name.consume_front("fast_") ? *scalar_op_named(name) : op;
}

llvm::Value* call_library(lower::Builder& builder, std::string_view prefix, ScalarOp op,
                          llvm::ArrayRef<llvm::Value*> operands) {
  llvm::Type* type = operands[0]->getType()->getScalarType();
  const std::string name = fmt::format(
      "{}{}{}", prefix, op == ScalarOp::Rem ? "fmod" : info(op).name, type->isFloatTy() ? "f" : "");
  const llvm::FunctionCallee function = builder.GetInsertBlock()->getModule()->getOrInsertFunction(
      name,
      llvm::FunctionType::get(type, llvm::SmallVector<llvm::Type*>(operands.size(), type), false));
  return lower::on_each_element(builder, operands, [&](const lower::Items& arguments) {
    llvm::CallInst* call = builder.CreateCall(function, arguments);
    call->setDoesNotAccessMemory();
    call->setDoesNotThrow();
    call->addFnAttr(llvm::Attribute::WillReturn);
    return call;
  });
}

}  // namespace tile
