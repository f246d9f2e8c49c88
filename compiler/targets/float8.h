// Conversions of the 8-bit floats, for devices that have no instructions for them.
#pragma once

#include "compiler/lower/primitives.h"

namespace tile {

// As Primitives::widen and narrow, on scalars or vectors.
llvm::Value* widen_float8(lower::Builder& builder, ScalarType type, llvm::Value* bits);
llvm::Value* narrow_to_float8(lower::Builder& builder, ScalarType type, llvm::Value* value);

}  // namespace tile
