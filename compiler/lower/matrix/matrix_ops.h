// How the ops that feed and run the tensor cores are lowered.
#pragma once

#include "compiler/lower/emitter.h"
#include "compiler/lower/matrix/matrix_primitives.h"

namespace tile::lower {

// products.cpp
void lower_matmul(Emitter& emitter, const ir::Op& op);
void lower_await(Emitter& emitter, const ir::Op& op);

// copies.cpp
void lower_stage(Emitter& emitter, const ir::Op& op);
void lower_fetch(Emitter& emitter, const ir::Op& op);

void lower_await_copies(Emitter& emitter, const ir::Op& op);

// bulk_copies.cpp
void fetch_in_bulk(Emitter& emitter, const ir::Op& op);
void lower_send(Emitter& emitter, const ir::Op& op);

// rings.cpp
void lower_open(Emitter& emitter, const ir::Op& op);
void lower_release(Emitter& emitter, const ir::Op& op);
// Comes first in a kernel, for all its threads.
void start_rings(Emitter& emitter);
// Keeps the producer, and so its block, alive while another block may still arrive at its barriers.
void drain_rings(Emitter& producer);

struct Slot {
  llvm::Value* place;
  llvm::Value* full;  // Its mbarrier, in a ring that has them.
};
// Waits, in a ring with mbarriers, until the next slot is empty.
Slot next_slot_to_fill(Emitter& emitter, int buffer);

// roles.cpp
int producer_threads(const ir::Kernel& kernel);
// The registers that each thread starts with; 0 for any number.
int registers_at_start(const ir::Kernel& kernel);
// Has `run` emit the kernel for the threads that compute, and what the producer needs of it.
void emit_roles(Emitter& emitter, const std::function<void(Emitter&)>& run);

// staged_places.cpp
llvm::Value* swizzled(Builder& builder, const SharedTile& tile, llvm::Value* row,
                      llvm::Value* byte);

// Where a thread's items of a tile lie in a SharedTile.
class StagedPlaces {
 public:
  // Along `inner_axis` of the layout, the SharedTile's rows run.
  StagedPlaces(Emitter& emitter, const SharedTile& tile, llvm::Value* start, Layout layout,
               int inner_axis, int element_bytes);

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
