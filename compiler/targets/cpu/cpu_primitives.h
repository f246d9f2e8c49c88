#pragma once

#include "compiler/lower/primitives.h"
#include "compiler/passes/target.h"

namespace tile {

std::unique_ptr<lower::Primitives> cpu_primitives(const ir::Kernel& kernel, const Target& target,
                                                  llvm::Module& module, lower::Builder& builder);

}  // namespace tile
