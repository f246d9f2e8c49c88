#pragma once

#include "compiler/arch/arch.h"
#include "compiler/lower/primitives.h"

namespace tile {

// Its math calls libdevice, which the caller must link in.
std::unique_ptr<lower::Primitives> nvptx_primitives(const Arch& arch,
                                                    const ir::ScheduledKernel& kernel,
                                                    llvm::Module& module, lower::Builder& builder);

}  // namespace tile
