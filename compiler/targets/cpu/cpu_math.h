// Math that the CPU does inline, so that it works on whole vectors.
#pragma once

#include "compiler/lower/primitives.h"

namespace tile {

// All take scalars or vectors.
llvm::Value* widen_on_cpu(lower::Builder& builder, ScalarType type, llvm::Value* bits);
llvm::Value* narrow_on_cpu(lower::Builder& builder, ScalarType type, llvm::Value* value);
llvm::Value* math_on_cpu(lower::Builder& builder, ScalarOp op,
                         llvm::ArrayRef<llvm::Value*> operands);

}  // namespace tile
