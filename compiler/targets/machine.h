// What a target adds to the lowering: its primitives, and a way from LLVM IR to its own code.
#pragma once

#include <memory>

#include "compiler/lower/primitives.h"
#include "compiler/targets/generate.h"

namespace tile {

class Machine {
 public:
  virtual ~Machine() = default;

  // Sets the triple and data layout of a new module.
  virtual void prepare(llvm::Module& module) = 0;
  virtual std::unique_ptr<lower::Primitives> primitives(const ir::ScheduledKernel& kernel,
                                                        llvm::Module& module,
                                                        lower::Builder& builder) = 0;
  // For more copies of an entry, in other instruction sets. They name their own functions.
  virtual std::vector<std::unique_ptr<lower::Primitives>> other_primitives(
      const ir::ScheduledKernel& /*kernel*/, llvm::Module& /*module*/,
      lower::Builder& /*builder*/) {
    return {};
  }
  virtual void compile(std::unique_ptr<llvm::LLVMContext> context,
                       std::unique_ptr<llvm::Module> module, Generated& result) = 0;
};

std::unique_ptr<Machine> nvptx_machine(const Target& target);
std::unique_ptr<Machine> cpu_machine(const Target& target, const ImageRequest* image);

}  // namespace tile
