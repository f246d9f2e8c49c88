// The few operations that each device does in its own way.
//
// In LLVM IR a bool is i1 (i8 in memory), and f16 and bf16 are their bits, as i16.
#pragma once

#include <llvm/IR/IRBuilder.h>

#include "compiler/ir/ir.h"
#include "runtime/abi/cpu_abi.h"

namespace tile::lower {

using Builder = llvm::IRBuilder<>;

// Each call emits at the builder's insertion point, which may be in a helper function made by
// Emitter::outline, and may leave it in a later block.
class Primitives {
 public:
  virtual ~Primitives() = default;

  virtual llvm::Value* thread_index() = 0;  // i32
  virtual llvm::Value* block_index() = 0;   // i64
  virtual llvm::Value* shared_memory() = 0;
  virtual llvm::PointerType* global_pointer_type() = 0;

  virtual void barrier(ir::Scope scope) = 0;
  // Of an i32, from lane 0 to 31. What a missing thread gives is garbage.
  virtual llvm::Value* shuffle(llvm::Value* value, llvm::Value* lane) = 0;
  virtual llvm::Value* ballot(llvm::Value* predicate) = 0;
  virtual llvm::Value* match_any(llvm::Value* value) = 0;  // Of an i32 or i64.
  // Where `pointer`, into this block's shared memory, is in block `rank` of the cluster.
  virtual llvm::Value* cluster_pointer(llvm::Value* pointer, llvm::Value* rank) = 0;

  // Of a scalar or vector of 1, 2, 4, 8 or 16 bytes, aligned to its size, and only if `predicate`
  // (null: always). A load gives `otherwise` (null: garbage, but not poison) if not.
  virtual llvm::Value* load(llvm::Type* type, llvm::Value* pointer, llvm::Value* predicate,
                            llvm::Value* otherwise) = 0;
  virtual void store(llvm::Value* value, llvm::Value* pointer, llvm::Value* predicate) = 0;
};

}  // namespace tile::lower
