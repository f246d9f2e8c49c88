// Lowers the ops on tiles that have no layouts, as loops. schedule/loops/storage.h explains those.
#pragma once

#include "compiler/lower/emitter.h"

namespace tile::lower {

// loop_ops.cpp
bool is_lowered_to_loops(const Emitter& emitter, const ir::Op& op);
void lower_to_loops(Emitter& emitter, const ir::Op& op);
// Emits a loop that visits each element, with its row-major number as an i32.
void for_each_element(Emitter& emitter, const ir::Value* tile,
                      const std::function<void(llvm::Value* number, llvm::Value* element)>& visit);

// windows.cpp
void load_window(Emitter& emitter, const ir::Op& op);
void store_window(Emitter& emitter, const ir::Op& op);
void update_window(Emitter& emitter, const ir::Op& op);  // An Atomic.

// combinations.cpp
void reduce_in_loops(Emitter& emitter, const ir::Op& op);
void scan_in_loops(Emitter& emitter, const ir::Op& op);

// product.cpp
void multiply_in_loops(Emitter& emitter, const ir::Op& op);

}  // namespace tile::lower
