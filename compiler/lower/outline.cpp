#include "compiler/lower/outline.h"

#include <llvm/ADT/MapVector.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/Module.h>

#include "compiler/lower/llvm_values.h"

namespace tile::lower {
namespace {

bool comes_from_outside(const llvm::Value* value, const llvm::Function* function) {
  if (const auto* argument = llvm::dyn_cast<llvm::Argument>(value))
    return argument->getParent() != function;
  const auto* instruction = llvm::dyn_cast<llvm::Instruction>(value);
  return instruction && instruction->getFunction() != function;
}

void emit_return(Builder& builder, const Items& results) {
  llvm::Value* all =
      llvm::PoisonValue::get(llvm::StructType::get(builder.getContext(), types_of(results)));
  for (unsigned i = 0; i < results.size(); ++i) all = builder.CreateInsertValue(all, results[i], i);
  builder.CreateRet(all);
}

}  // namespace

// The signature is known only after the body, which is therefore emitted into a draft.
Outlined::Outlined(Builder& builder, const std::string& name, llvm::ArrayRef<llvm::Value*> examples,
                   const std::function<Items(const Items& arguments)>& body) {
  const Builder::InsertPointGuard restore(builder);
  llvm::Module* module = builder.GetInsertBlock()->getModule();
  const auto create = [&](llvm::Type* result, llvm::ArrayRef<llvm::Type*> parameters,
                          const llvm::Twine& symbol) {
    return llvm::Function::Create(llvm::FunctionType::get(result, parameters, false),
                                  llvm::Function::InternalLinkage, symbol, module);
  };
  auto parameters = types_of(examples);
  llvm::Function* draft = create(builder.getVoidTy(), parameters, "");
  builder.SetInsertPoint(llvm::BasicBlock::Create(builder.getContext(), "", draft));
  builder.SetCurrentDebugLocation({});  // Inlining gives the code its caller's line.
  const Items results = body(Items(llvm::make_pointer_range(draft->args())));
  emit_return(builder, results);

  llvm::MapVector<llvm::Value*, llvm::SmallVector<llvm::Use*>> captured;
  for (llvm::Instruction& instruction : llvm::instructions(draft)) {
    for (llvm::Use& use : instruction.operands()) {
      if (comes_from_outside(use, draft)) captured[use].push_back(&use);
    }
  }
  captures_ = Items(llvm::make_first_range(captured));
  parameters.append(types_of(captures_));
  function_ = create(llvm::StructType::get(builder.getContext(), types_of(results)), parameters,
                     name + "." + llvm::Twine(module->size()));
  function_->addFnAttr(llvm::Attribute::AlwaysInline);
  function_->setConvergent();
  function_->splice(function_->end(), draft);
  llvm::Argument* parameter = function_->arg_begin();
  for (llvm::Argument& argument : draft->args()) argument.replaceAllUsesWith(parameter++);
  for (const auto& [value, uses] : captured) {
    for (llvm::Use* use : uses) use->set(parameter);
    ++parameter;
  }
  draft->eraseFromParent();
}

Items Outlined::call(Builder& builder, Items arguments) const {
  arguments.append(captures_);
  llvm::Value* all = builder.CreateCall(function_, arguments);
  Items results;
  for (unsigned i = 0; i < all->getType()->getStructNumElements(); ++i) {
    results.push_back(builder.CreateExtractValue(all, i));
  }
  return results;
}

}  // namespace tile::lower
