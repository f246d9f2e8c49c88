// The parts of an Atomic, for the lowerings that find its elements' addresses.
#pragma once

#include "compiler/lower/emitter.h"

namespace tile::lower {

// On one element. Gives the old value, or nothing for a store.
Items apply_atomic(Emitter& emitter, const ir::Op& op, llvm::Value* pointer, const Items& operands);
// The fence before the elements (Release) or after them (Acquire), if the op's order has one.
void fence_for(Emitter& emitter, const ir::Op& op, ir::MemoryOrder side, llvm::Value* acts);

}  // namespace tile::lower
