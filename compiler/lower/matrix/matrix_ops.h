// How the ops that feed and run the tensor cores are lowered.
#pragma once

#include "compiler/lower/emitter.h"
#include "compiler/lower/matrix/matrix_primitives.h"

namespace tile::lower {

// products.cpp
// Gives the first warpgroup its first turn, if the products in the program take turns.
void start_turns(Emitter& emitter, const ir::Region& program);
void lower_mma(Emitter& emitter, const ir::Op& op);
void lower_await_mma(Emitter& emitter, const ir::Op& op);

// copies.cpp
void lower_write_stage(Emitter& emitter, const ir::Op& op);
void lower_read_stage(Emitter& emitter, const ir::Op& op);
void lower_prefetch(Emitter& emitter, const ir::Op& op);

void lower_await_copies(Emitter& emitter, const ir::Op& op);

// tma.cpp
void load_by_tma(Emitter& emitter, const ir::Op& op);
void lower_tma_store(Emitter& emitter, const ir::Op& op);

// stages.cpp
void lower_acquire(Emitter& emitter, const ir::Op& op);
void lower_release(Emitter& emitter, const ir::Op& op);
void lower_drain(Emitter& emitter, const ir::Op& op);
void lower_init_stages(Emitter& emitter);

struct Stage {
  llvm::Value* place;
  llvm::Value* full;    // Its mbarrier, if it has one.
  bool is_last = true;  // Of the buffers that share that and are filled in the same way.
};
// With TMA, waits until the next stage is empty.
Stage next_stage_to_fill(Emitter& emitter, int buffer);

// stage_addresses.cpp
llvm::Value* swizzled(Builder& builder, const SharedTile& tile, llvm::Value* row,
                      llvm::Value* byte);

// The same place. In a kernel of many products, what follows from it is not hoisted out of loops,
// where it would wait in registers that are not to spare.
llvm::Value* at_its_use(Emitter& emitter, llvm::Value* place);

// Where a thread's items of a tile lie in a SharedTile.
class StageAddresses {
 public:
  // Along `inner_axis` of the layout, the SharedTile's rows run.
  StageAddresses(Emitter& emitter, const SharedTile& tile, llvm::Value* start, Layout layout,
                 int inner_axis, int element_bytes);

  // Flips those bits of the byte within a panel, which no thread has set.
  void flip(llvm::Value* bits);
  llvm::Value* of_item(int64_t item);
  // Of the thread's item 0, moved by so many rows and bytes.
  llvm::Value* moved(int64_t rows, int64_t bytes);

 private:
  Builder& builder_;
  SharedTile tile_;
  llvm::Value* start_;
  Layout layout_;
  int inner_axis_;
  int element_bytes_;
  llvm::Value* row_;
  llvm::Value* byte_;
  llvm::Value* first_;
  int64_t thread_bits_ = 0;  // Those that some thread has set in its byte within a panel.
};

}  // namespace tile::lower
