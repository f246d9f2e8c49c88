// Emits the sums, guards and shared-memory accesses that movement plans are made of.
#pragma once

#include <utility>
#include <vector>

#include "compiler/layout/shared_access.h"
#include "compiler/lower/emitter.h"

namespace tile::lower {

// It emits each sum and guard once, so it must not outlive the branch or function it was made in.
class ThreadValues {
 public:
  explicit ThreadValues(Emitter& emitter) : emitter_(emitter) {}

  llvm::Value* sum(const ThreadSum& sum);
  llvm::Value* guard(const Guard& guard);  // Null if it admits every thread.
  llvm::Value* guard(const std::optional<Guard>& guard);

  // `elements` (an i32) of `type` past a pointer into shared memory.
  llvm::Value* advance(llvm::Value* pointer, ScalarType type, llvm::Value* elements);
  llvm::Value* advance(llvm::Value* pointer, ScalarType type, int64_t elements);

  void store(const std::vector<SharedAccess>& accesses, ScalarType type, llvm::Value* base,
             llvm::ArrayRef<llvm::Value*> items);
  // An item that already has a value keeps it where the access's guard fails.
  void load(const std::vector<SharedAccess>& accesses, ScalarType type, llvm::Value* base,
            Items& items);

 private:
  llvm::Value* in_range(const ThreadRange& range);

  Emitter& emitter_;
  std::vector<std::pair<ThreadSum, llvm::Value*>> sums_;
  std::vector<std::pair<Guard, llvm::Value*>> guards_;
};

// Gives the items that have no value yet a harmless one.
void fill_missing(Items& items, llvm::Type* type);

}  // namespace tile::lower
