#pragma once

#include <llvm/IR/Module.h>

namespace tile {

// Converts bit fields to f32 without the conversion instruction, which runs at an eighth of the
// rate of an addition. It is what limits a kernel that unpacks quantized weights.
void convert_fields_by_addition(llvm::Module& module);

}  // namespace tile
