// LLVM's passes that take more than linear time get only inputs of a bounded size.
#include "compiler/targets/cpu/cpu_optimize.h"

#include <gtest/gtest.h>
#include <llvm/ExecutionEngine/Orc/JITTargetMachineBuilder.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/Module.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>

#include "compiler/lower/llvm_values.h"

namespace tile {
namespace {

using llvm::Value;

// A loop that puts each element of an array through an unrolled chain of steps.
class Unrolled {
 public:
  using Step = Value* (*)(lower::Builder&, Value* last, Value* first, int index);

  Unrolled(int steps, Step step) {
    llvm::InitializeNativeTarget();
    machine_ = llvm::cantFail(
        llvm::cantFail(llvm::orc::JITTargetMachineBuilder::detectHost()).createTargetMachine());
    module_.setTargetTriple(machine_->getTargetTriple());
    module_.setDataLayout(machine_->createDataLayout());
    lower::Builder out(context_);
    function_ = llvm::Function::Create(
        llvm::FunctionType::get(out.getVoidTy(), {out.getPtrTy(), out.getInt64Ty()}, false),
        llvm::Function::ExternalLinkage, "f", module_);
    out.SetInsertPoint(llvm::BasicBlock::Create(context_, "", function_));
    lower::count(out, out.getInt64(0), function_->getArg(1), [&](Value* index) {
      Value* place = out.CreateGEP(out.getFloatTy(), function_->getArg(0), index);
      Value* first = out.CreateLoad(out.getFloatTy(), place);
      Value* last = first;
      for (int i = 0; i < steps; ++i) last = step(out, last, first, i);
      out.CreateStore(last, place);
    });
    out.CreateRetVoid();
    optimize_for_cpu(module_, *machine_, false);
  }

  bool is_optimized() const { return machine_->getOptLevel() != llvm::CodeGenOptLevel::None; }

  bool has_vectors() const {
    return llvm::any_of(llvm::instructions(function_),
                        [](const auto& each) { return each.getType()->isVectorTy(); });
  }

  size_t longest_block() const {
    size_t longest = 0;
    for (const llvm::BasicBlock& block : *function_) longest = std::max(longest, block.size());
    return longest;
  }

  size_t float_constants() const {
    size_t count = 0;
    for (const llvm::Instruction& each : llvm::instructions(function_))
      count += llvm::count_if(each.operand_values(), llvm::IsaPred<llvm::ConstantFP>);
    return count;
  }

 private:
  llvm::LLVMContext context_;
  llvm::Module module_{"test", context_};
  std::unique_ptr<llvm::TargetMachine> machine_;
  llvm::Function* function_ = nullptr;
};

Value* multiply(lower::Builder& out, Value* last, Value* first, int /*index*/) {
  return out.CreateFMul(last, first);
}

Value* add_constant(lower::Builder& out, Value* last, Value* /*first*/, int index) {
  return out.CreateFAdd(last, llvm::ConstantFP::get(last->getType(), index + 1));
}

Value* choose(lower::Builder& out, Value* last, Value* first, int /*index*/) {
  Value* square = out.CreateFMul(last, last);
  return out.CreateSelect(out.CreateFCmpOLT(square, first), square, last);
}

TEST(CpuOptimize, VectorizesAnOrdinaryLoop) {
  for (const Unrolled::Step step : {multiply, add_constant, choose}) {
    const Unrolled code(50, step);
    EXPECT_TRUE(code.is_optimized());
    EXPECT_TRUE(code.has_vectors());
  }
}

TEST(CpuOptimize, LeavesALongLoopScalarAndInShortBlocks) {
  const Unrolled code(10'000, multiply);
  EXPECT_TRUE(code.is_optimized());
  EXPECT_FALSE(code.has_vectors());
  EXPECT_LE(code.longest_block(), 2002);  // With a phi and a branch.
}

TEST(CpuOptimize, KeepsManyConstantsOutOfThePool) {
  EXPECT_EQ(Unrolled(10'000, add_constant).float_constants(), 0);
}

TEST(CpuOptimize, CountsChoicesOfFloatsAsBranches) {
  const Unrolled code(4096, choose);
  EXPECT_FALSE(code.is_optimized());
  EXPECT_LE(code.longest_block(), 202);
}

}  // namespace
}  // namespace tile
