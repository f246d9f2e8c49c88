#pragma once

#include "compiler/lower/primitives.h"

namespace tile {

// The text of an Asm, as one line of PTX that ends in the mark of runtime/abi/assembly_marks.h.
lower::Items user_assembly(lower::Builder& builder, const ir::Op& op,
                           llvm::ArrayRef<llvm::Type*> results, const lower::Items& operands);

}  // namespace tile
