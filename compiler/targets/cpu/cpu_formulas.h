// The common functions of f32 as plain arithmetic. That runs on whole vectors, where the C library
// would take an element at a time. Each is within 3 units in the last place.
#pragma once

#include "compiler/lower/primitives.h"

namespace tile {

// Of a scalar or a vector. Null if the op, or the type, has no formula.
llvm::Value* apply_formula(lower::Builder& builder, ScalarOp op, llvm::Value* x);

}  // namespace tile
