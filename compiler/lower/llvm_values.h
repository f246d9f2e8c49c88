// Small things that both the lowering and the targets do with LLVM values.
#pragma once

#include <functional>

#include "compiler/lower/primitives.h"

namespace tile::lower {

// A vector of the items, or the item itself if there is one. Packing what `unpack` gave emits
// nothing, so a chain of vector ops stays in vectors.
llvm::Value* pack(Builder& builder, llvm::ArrayRef<llvm::Value*> items);
Items unpack(Builder& builder, llvm::Value* value);

// `element`, or a vector of it as long as `model`.
llvm::Type* shaped_like(llvm::Type* element, const llvm::Value* model);
// Applies a function of scalars to scalars or vectors.
llvm::Value* on_each_element(Builder& builder, llvm::ArrayRef<llvm::Value*> operands,
                             const std::function<llvm::Value*(const Items&)>& function);

llvm::SmallVector<llvm::Type*> types_of(llvm::ArrayRef<llvm::Value*> values);
int bytes_of(const llvm::Type* type);
bool is_false(const llvm::Value* predicate);
llvm::BasicBlock* new_block(Builder& builder, const char* name);

// Emits a branch, unless the predicate is null or constant, and gives what the side taken gives.
Items branch(Builder& builder, llvm::Value* predicate, const std::function<Items()>& then,
             const std::function<Items()>& otherwise);

struct Iteration {
  llvm::Value* again;
  Items next;
};
// Emits a loop of at least one iteration, and gives the last iteration's `next`.
Items loop(Builder& builder, const Items& initial,
           const std::function<Iteration(const Items& carried)>& body);
// Emits a loop that ends where `test` fails, whose values can then still be used. `body` gives the
// next carried values.
void loop_while(Builder& builder, const Items& initial,
                const std::function<llvm::Value*(const Items& carried)>& test,
                const std::function<Items()>& body);
// Counts from `start` to before `end`, which is greater.
void count(Builder& builder, llvm::Value* start, llvm::Value* end,
           const std::function<void(llvm::Value* index)>& body);

}  // namespace tile::lower
