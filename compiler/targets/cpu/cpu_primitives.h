#pragma once

#include "compiler/arch/target.h"
#include "compiler/targets/cpu/cpu_level.h"

namespace tile {

// The code of a copy has its own symbol and instruction set. Any other has the machine's.
std::unique_ptr<lower::Primitives> cpu_primitives(const ir::ScheduledKernel& kernel,
                                                  const Target& target, llvm::Module& module,
                                                  lower::Builder& builder, InstructionSet set,
                                                  bool is_copy);

}  // namespace tile
