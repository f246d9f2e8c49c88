#pragma once

#include "compiler/arch/target.h"
#include "compiler/lower/primitives.h"

namespace tile {

std::unique_ptr<lower::Primitives> cpu_primitives(const ir::ScheduledKernel& kernel,
                                                  const Target& target, llvm::Module& module,
                                                  lower::Builder& builder);

}  // namespace tile
