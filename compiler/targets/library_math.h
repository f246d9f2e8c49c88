// Math by calls into a library with C's names: libdevice, or the C library itself.
#pragma once

#include "compiler/lower/primitives.h"

namespace tile {

// The op that a `fast_` one approximates; any other stands for itself.
ScalarOp accurate_form(ScalarOp op);
// Calls PREFIXsin or PREFIXsinf, say, on each element.
llvm::Value* call_library(lower::Builder& builder, std::string_view prefix, ScalarOp op,
                          llvm::ArrayRef<llvm::Value*> operands);

}  // namespace tile
