// What the lowering of every op works with: one thread's view of values, and helpers to emit code.
#pragma once

#include <functional>
#include <map>
#include <unordered_map>

#include "compiler/arch/target.h"
#include "compiler/ir/scheduled.h"
#include "compiler/lower/llvm_values.h"
#include "compiler/lower/primitives.h"

namespace tile::lower {

// Where the running thread is in the launch, and in the program.
struct ThreadContext {
  Items indices;                      // Tid's, by axis.
  llvm::Value* block = nullptr;       // i64: as a ReportRecord counts them.
  llvm::Value* statements = nullptr;  // Points at the i32 count of reporting statements.
  llvm::Value* element = nullptr;     // i32: in a Map, the element's row-major number.
  bool varying = false;               // Under control that threads may not share.
  bool cluster_started = false;       // Every block of the cluster is known to be running.
  int producer_threads = 0;           // In a producer: its threads, which count from 0 again.
  const ir::Op* op = nullptr;
  llvm::Value* warp = nullptr;  // i32, in a kernel with wgmma or roles.

  // Each points at an i32; by multi-stage buffer, then as matrix/stages.cpp numbers them.
  std::map<std::pair<int, int>, llvm::Value*> stage_cursors;
};

class Emitter {
 public:
  Emitter(const ir::ScheduledKernel& kernel, const Target& target, Builder& builder,
          Primitives& device, std::vector<Site>& sites);

  Builder& builder() { return builder_; }
  Primitives& device() { return device_; }
  MatrixPrimitives& matrix() { return device_.matrix(); }
  const ir::ScheduledKernel& kernel() const { return kernel_; }
  const Target& target() const { return target_; }
  // Whether to lower as suits a CPU, rather than as for a GPU.
  bool for_cpu() const { return target_.arch == nullptr; }
  bool has_products() const { return has_products_; }
  int block_threads() const { return kernel_.threads; }
  ThreadContext& context() { return context_; }

  const Items& items(const ir::Value* value) const { return values_.at(value); }
  llvm::Value* scalar(const ir::Value* value) const { return items(value).front(); }
  // A scalar stands for every item.
  llvm::Value* item(const ir::Value* value, size_t index) const;
  void define(const ir::Value* value, Items items) { values_[value] = std::move(items); }
  llvm::Type* type_of(ScalarType type);
  llvm::Type* memory_type_of(ScalarType type);
  llvm::Value* constant(Scalar value);
  // How many items of this type are best kept in one vector.
  size_t vector_width(ScalarType type) const;

  void add_input(const Step& input, llvm::Value* value) { inputs_.emplace_back(input, value); }
  llvm::Value* input(const Step& input) const;
  uint32_t add_site(Site::Kind kind, std::vector<Piece> pieces);  // At the current op.

  // Arithmetic on coordinates and threads is i32.
  llvm::Value* thread_index();
  llvm::Value* lane_index();
  // (thread_index() / digit.stride) % digit.size
  llvm::Value* thread_digit(const Digit& digit);
  // The thread's share of a coordinate. An item adds layout.coordinate(0, item)[axis].
  llvm::Value* thread_coordinate(const Layout& layout, int axis);
  // The row-major number in `shape` of each of the thread's items.
  Items element_numbers(const Layout& layout, const Shape& shape);
  // Predicates are null when always true, and the constant false when never.
  llvm::Value* both(llvm::Value* a, llvm::Value* b);
  llvm::Value* is_first_copy(const Layout& layout);  // Threads past the layout's count are copies.
  // Whether thread_coordinate(layout, axis) < limit.
  llvm::Value* is_below(const Layout& layout, int axis, int64_t limit);
  llvm::Value* holds_element(const Layout& layout, const Shape& shape, int64_t item);
  // Whether this thread carries out an effect that moves `value`.
  llvm::Value* acts_for(const ir::Op& op, const ir::Value* value);

  // Of any scalar type.
  llvm::Value* shuffle(llvm::Value* value, llvm::Value* lane);
  llvm::Value* shuffle_xor(llvm::Value* value, int lane_mask);

  llvm::Value* shared_pointer(llvm::Value* byte_offset);
  // A pointer into the op's scratch; `byte_offset` is an i32.
  llvm::Value* scratch_pointer(const ir::Op& op, llvm::Value* byte_offset);
  // `count` adjacent elements as one access, by the rules of Primitives::load.
  Items load(ScalarType type, int count, llvm::Value* pointer, llvm::Value* predicate = nullptr,
             llvm::Value* fill = nullptr);
  void store(ScalarType type, llvm::ArrayRef<llvm::Value*> values, llvm::Value* pointer,
             llvm::Value* predicate = nullptr);
  // The same load in steps, with the elements packed as they are in memory.
  llvm::Value* to_memory(ScalarType type, llvm::ArrayRef<llvm::Value*> values);
  llvm::Value* load_packed(llvm::Value* pointer, llvm::Value* predicate, llvm::Value* otherwise,
                           bool invariant);
  Items from_memory(ScalarType type, llvm::Value* packed);
  void note_access(llvm::Value* pointer, int bytes, MemoryUse use,
                   llvm::Value* predicate = nullptr);

  void emit(const ir::Op& op);
  void emit(const ir::Region& region);
  // Emits a region of scalars, such as a Scan's, on these arguments and gives its yields.
  Items apply(const ir::Region& region, llvm::ArrayRef<llvm::Value*> arguments);
  // Emits a branch, unless the predicate is null or constant, and gives `then()` or `otherwise`.
  Items when(llvm::Value* predicate, const std::function<Items()>& then,
             const Items& otherwise = {});
  // Emits a loop of `count` (at least 1) iterations over carried values; the index is an i32.
  Items repeat(llvm::Value* count, const Items& initial,
               const std::function<Items(llvm::Value* index, const Items& carried)>& body);
  // Emits `body` as the always-inline function NAME.N, and calls it.
  Items outline(const std::string& name, const Items& arguments,
                const std::function<Items(const Items& arguments)>& body);

 private:
  llvm::Value* shuffle_words(llvm::Value* value,
                             const std::function<llvm::Value*(llvm::Value*)>& move);

  const ir::ScheduledKernel& kernel_;
  const Target& target_;
  Builder& builder_;
  Primitives& device_;
  std::vector<Site>& sites_;
  bool has_products_;
  ThreadContext context_;
  std::unordered_map<const ir::Value*, Items> values_;
  std::vector<std::pair<Step, llvm::Value*>> inputs_;
  std::unordered_map<const ir::Op*, uint32_t> access_sites_;
};

}  // namespace tile::lower
