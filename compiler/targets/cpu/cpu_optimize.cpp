#include "compiler/targets/cpu/cpu_optimize.h"

#include <llvm/ADT/DenseSet.h>
#include <llvm/Analysis/LoopInfo.h>
#include <llvm/CodeGen/TargetSubtargetInfo.h>
#include <llvm/IR/Dominators.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/Instructions.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/Module.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/Transforms/Utils/LoopUtils.h>

#include "compiler/targets/optimize.h"

namespace tile {
namespace {

constexpr std::string_view kCleanUp =
    "function(sroa,early-cse,instcombine<no-verify-fixpoint>,simplifycfg)";
constexpr std::string_view kLoopPasses =
    "function(loop-mssa(licm,indvars),loop-vectorize,instcombine<no-verify-fixpoint>,simplifycfg)";

// The loop passes take time that grows with the cube of a loop's blocks.
constexpr size_t kManyBlocks = 600;
// Each of these is compared with all the others: a block's phis, and a function's float constants.
constexpr size_t kManyAlike = 2000;
// These count instructions.
constexpr size_t kHugeFunction = 60'000;
constexpr size_t kLongestVectorizedLoop = 2500;
constexpr int kLongestOptimizedBlock = 2000;
constexpr int kLongestQuickBlock = 200;

bool has_many_blocks(const llvm::Function& function) { return function.size() > kManyBlocks; }

bool has_many_phis(const llvm::BasicBlock& block) {
  return llvm::range_size(block.phis()) > kManyAlike;
}

bool is_huge(const llvm::Function& function) {
  return function.getInstructionCount() > kHugeFunction || function.size() > 5 * kManyBlocks ||
         llvm::any_of(function, has_many_phis);
}

bool is_float_constant(const llvm::Value* value) {
  return llvm::isa<llvm::ConstantFP>(value) && value->getType()->isFloatingPointTy();
}

bool has_many_constants(const llvm::Function& function) {
  llvm::DenseSet<const llvm::Value*> constants;
  for (const llvm::Instruction& instruction : llvm::instructions(function))
    constants.insert_range(
        llvm::make_filter_range(instruction.operand_values(), is_float_constant));
  return constants.size() > kManyAlike;
}

// An integer needs no place in the constant pool, which is searched from its start.
void make_constants_of_bits(llvm::Function& function) {
  for (llvm::Instruction& instruction : llvm::instructions(function)) {
    for (llvm::Use& use : instruction.operands()) {
      if (llvm::isa<llvm::PHINode>(instruction) || !is_float_constant(use)) continue;
      const llvm::APInt bits = llvm::cast<llvm::ConstantFP>(use)->getValue().bitcastToAPInt();
      use = new llvm::BitCastInst(llvm::ConstantInt::get(function.getContext(), bits),
                                  use->getType(), "", instruction.getIterator());
    }
  }
}

// A choice between two scalar floats becomes a branch, with two more blocks.
bool has_huge_machine_code(const llvm::Function& function) {
  const size_t choices = llvm::count_if(llvm::instructions(function), [](const auto& instruction) {
    return llvm::isa<llvm::SelectInst>(instruction) && instruction.getType()->isFloatingPointTy();
  });
  return function.size() + 2 * choices > 5 * kManyBlocks || has_many_constants(function);
}

void keep_long_loops_scalar(llvm::Function& function) {
  if (function.getInstructionCount() <= kLongestVectorizedLoop) return;
  const llvm::DominatorTree dominators(function);
  const llvm::LoopInfo loops(dominators);
  for (llvm::Loop* loop : loops.getLoopsInPreorder()) {
    size_t length = 0;
    for (const llvm::BasicBlock* block : loop->blocks()) length += block->size();
    if (length > kLongestVectorizedLoop)
      llvm::addStringMetadataToLoop(loop, "llvm.loop.isvectorized", 1);
  }
}

void split_long_blocks(llvm::Module& module, int longest) {
  for (llvm::Function& function : module) {
    for (llvm::BasicBlock* block : llvm::to_vector(llvm::make_pointer_range(function))) {
      llvm::SmallVector<llvm::Instruction*> cuts;
      int length = 0;
      for (llvm::Instruction& instruction :
           llvm::make_range(block->getFirstNonPHIIt(), block->end())) {
        if (length > 0 && length % longest == 0) cuts.push_back(&instruction);
        ++length;
      }
      // From the end, so that each instruction moves once.
      for (llvm::Instruction* cut : llvm::reverse(cuts)) block->splitBasicBlock(cut);
    }
  }
}

void compile_quickly(llvm::Module& module, llvm::TargetMachine& machine) {
  for (llvm::Function& function : module) {
    if (has_many_constants(function)) make_constants_of_bits(function);
  }
  split_long_blocks(module, kLongestQuickBlock);
  machine.setOptLevel(llvm::CodeGenOptLevel::None);
}

// For AVX without AVX-512, LLVM 22 loads a whole register where it finds late that all of its mask
// is false. So it must not know any lane of a mask that is not a constant.
void hide_masks(llvm::Function& function, const llvm::TargetMachine& machine) {
  const llvm::TargetSubtargetInfo& cpu = *machine.getSubtargetImpl(function);
  if (!cpu.checkFeatures("+avx") || cpu.checkFeatures("+avx512f")) return;
  llvm::Value* hidden_false = nullptr;
  for (llvm::Instruction& instruction : llvm::instructions(function)) {
    auto* load = llvm::dyn_cast<llvm::IntrinsicInst>(&instruction);
    if (!load || load->getIntrinsicID() != llvm::Intrinsic::masked_load) continue;
    llvm::Use& mask = *llvm::find_if(load->args(), [](const llvm::Use& argument) {
      return argument->getType()->isIntOrIntVectorTy(1);
    });
    if (llvm::isa<llvm::Constant>(mask)) continue;
    if (!hidden_false) {
      llvm::BasicBlock& first = function.getEntryBlock();
      llvm::IRBuilder<> at_start(&first, first.begin());
      auto* type = llvm::FunctionType::get(at_start.getInt32Ty(), {at_start.getInt32Ty()}, false);
      hidden_false = at_start.CreateIsNotNull(at_start.CreateCall(
          llvm::InlineAsm::get(type, "", "=r,0", false), {at_start.getInt32(0)}));
    }
    llvm::IRBuilder<> before(load);
    const auto lanes = llvm::cast<llvm::VectorType>(mask->getType())->getElementCount();
    mask = before.CreateXor(mask, before.CreateVectorSplat(lanes, hidden_false));
  }
}

void optimize_by_size(llvm::Module& module, llvm::TargetMachine& machine, bool imitates_gpu) {
  optimize(module, machine, "always-inline");
  const bool huge = llvm::any_of(module, is_huge);
  if (huge || imitates_gpu) {
    // At each branch, early-cse goes through every use of the condition.
    optimize(module, machine, huge ? "function(dce)" : "function(early-cse,dce)");
    return compile_quickly(module, machine);
  }
  const bool has_loop_passes = llvm::none_of(module, has_many_blocks);
  optimize(module, machine, kCleanUp);
  if (has_loop_passes) {
    llvm::for_each(module, keep_long_loops_scalar);
    optimize(module, machine, kLoopPasses);
  }
  if (llvm::any_of(module, has_huge_machine_code)) return compile_quickly(module, machine);
  split_long_blocks(module, kLongestOptimizedBlock);
}

}  // namespace

void optimize_for_cpu(llvm::Module& module, llvm::TargetMachine& machine, bool imitates_gpu) {
  optimize_by_size(module, machine, imitates_gpu);
  for (llvm::Function& function : module) {
    if (!function.isDeclaration()) hide_masks(function, machine);
  }
}

}  // namespace tile
