// What the lowering of every op works with: one thread's view of values, and helpers to emit code.
#pragma once

#include <functional>
#include <unordered_map>

#include "compiler/ir/ir.h"
#include "compiler/lower/primitives.h"

namespace tile::lower {

// A thread's part of a value: one LLVM value for a scalar, and one for each item of a tile. Copies
// hold equal values. Excess items hold garbage, but never poison.
using Items = llvm::SmallVector<llvm::Value*, 8>;

class Emitter {
 public:
  Builder& builder();
  Primitives& device();
  const ir::Kernel& kernel() const;
  int block_threads() const;

  const Items& items(const ir::Value* value) const;
  llvm::Value* scalar(const ir::Value* value) const;
  void define(const ir::Value* value, Items items);
  llvm::Type* type_of(ScalarType type);
  llvm::Value* constant(Scalar value);

  // Arithmetic on coordinates and threads is i32.
  llvm::Value* thread_index();
  llvm::Value* lane_index();
  // (thread_index() / digit.stride) % digit.size
  llvm::Value* thread_digit(const Digit& digit);
  // The thread's share of a coordinate. An item adds layout.coordinate(0, item)[axis].
  llvm::Value* thread_coordinate(const Layout& layout, int axis);
  // Predicates are null when always true, and the constant false when never.
  llvm::Value* both(llvm::Value* a, llvm::Value* b);
  llvm::Value* is_first_copy(const Layout& layout);  // Threads past the layout's count are copies.
  llvm::Value* holds_element(const Layout& layout, const Shape& shape, int64_t item);

  // Of any scalar type.
  llvm::Value* shuffle(llvm::Value* value, llvm::Value* lane);
  // A pointer into the op's scratch; `byte_offset` is an i32.
  llvm::Value* scratch_pointer(const ir::Op& op, llvm::Value* byte_offset);
  // `count` adjacent elements as one access, by the rules of Primitives::load.
  Items load(ScalarType type, int count, llvm::Value* pointer, llvm::Value* predicate = nullptr,
             llvm::Value* fill = nullptr);
  void store(ScalarType type, llvm::ArrayRef<llvm::Value*> values, llvm::Value* pointer,
             llvm::Value* predicate = nullptr);

  // Emits a region of scalars, such as a Scan's, on these arguments and gives its yields.
  Items apply(const ir::Region& region, llvm::ArrayRef<llvm::Value*> arguments);
  // Emits a branch, unless the predicate is null or constant, and gives `then()` or `otherwise`.
  Items when(llvm::Value* predicate, const std::function<Items()>& then,
             const Items& otherwise = {});
  // Emits a loop of `count` (at least 1) trips over carried values; the index is an i32.
  Items repeat(llvm::Value* count, const Items& initial,
               const std::function<Items(llvm::Value* index, const Items& carried)>& body);
  // Emits `body` as the always-inline function NAME.N, and calls it. The body may use only its
  // arguments, constants and this class's helpers, and no items() or scalar().
  Items outline(const std::string& name, const Items& arguments,
                const std::function<Items(const Items& arguments)>& body);
};

// In exchange.cpp, gather.cpp and scan.cpp. Each defines the op's results.
void lower_exchange(Emitter& emitter, const ir::Op& op);  // Also Reshape, Slice and Flip.
void lower_extract(Emitter& emitter, const ir::Op& op);
void lower_gather(Emitter& emitter, const ir::Op& op);
void lower_scatter(Emitter& emitter, const ir::Op& op);
void lower_scan(Emitter& emitter, const ir::Op& op);

}  // namespace tile::lower
