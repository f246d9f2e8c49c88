// Conversions of the 8-bit floats on a GPU. From sm_89 on, one instruction converts a pair.
#pragma once

#include "compiler/arch/arch.h"
#include "compiler/lower/primitives.h"

namespace tile {

// As Primitives::widen and narrow, on a scalar or a vector of two.
llvm::Value* widen_float8_on_gpu(lower::Builder& builder, const Arch& arch, ScalarType type,
                                 llvm::Value* bits);
llvm::Value* narrow_to_float8_on_gpu(lower::Builder& builder, const Arch& arch, ScalarType type,
                                     llvm::Value* value);

}  // namespace tile
