// The instructions of the tensor cores and the asynchronous copies, which a CPU imitates.
//
// A place in shared memory is an i32 offset into the block's. Registers are i32 words, but for
// accumulators, which have their own type.
#pragma once

#include "compiler/lower/primitives.h"

namespace tile::lower {

// They differ only between u8 and i8, or between the 8-bit floats.
struct OperandTypes {
  ScalarType a = ScalarType::F16;
  ScalarType b = ScalarType::F16;
};

// A run of wgmma instructions that are started together.
struct WarpgroupProduct {
  struct Step {
    size_t first_accumulator = 0;
    Items a;  // Four registers, or one i64 descriptor.
    llvm::Value* b = nullptr;
    bool adds = true;  // Otherwise it overwrites the accumulators.
  };

  OperandTypes types;
  int columns = 0;
  bool a_transposed = false;
  bool b_transposed = false;
  Items accumulators;
  std::vector<Step> steps;
  llvm::Value* runs = nullptr;  // If this is false, it counts as a product that adds nothing.
};

class MatrixPrimitives {
 public:
  virtual ~MatrixPrimitives() = default;

  // As a descriptor holds it.
  virtual llvm::Value* shared_address(llvm::Value* place) = 0;
  // The same i32, which all lanes have, as one that ptxas knows they do.
  virtual llvm::Value* uniform(llvm::Value* value) = 0;
  // True in one lane, always the same. The whole warp must ask.
  virtual llvm::Value* elect() = 0;
  virtual void set_registers(int count, bool more) = 0;
  // Of all the threads of the block, or of its cluster, producers too.
  virtual void synchronize_all(bool cluster) = 0;
  // Orders this thread's accesses to shared memory with TMA's and wgmma's.
  virtual void fence_async_proxy() = 0;

  // An mbarrier's phase ends when `count` have arrived and the bytes that they expect have too.
  virtual void init_barrier(llvm::Value* barrier, int count) = 0;
  virtual void arrive_expecting(llvm::Value* barrier, int64_t bytes) = 0;
  // In block `rank` of the cluster, or in this one if that is null. With `releases`, it follows
  // the thread's accesses to shared memory. A product that was awaited has ended, and needs none.
  virtual void arrive(llvm::Value* barrier, llvm::Value* rank, bool releases) = 0;
  // Until the barrier is in a phase of the other parity. With `cluster`, other blocks count at it.
  virtual void await_phase(llvm::Value* barrier, llvm::Value* parity, bool cluster) = 0;

  // TMA. A multicast writes the same place, and counts at the same barrier, in both blocks of a
  // cluster.
  virtual void tma_load(llvm::Value* place, llvm::Value* map, const Items& origin,
                        llvm::Value* barrier, bool multicast) = 0;
  // With `adds`, each f32 is added to the tensor's by a relaxed atomic.
  virtual void tma_store(llvm::Value* place, llvm::Value* map, const Items& origin, bool adds) = 0;
  virtual void commit_tma_stores() = 0;
  // Until all but this thread's last `running` groups of TMA stores have read their places.
  virtual void await_tma_stores(int running) = 0;

  // cp.async of 4, 8 or 16 bytes, of which the first `read` are read and the rest are zero.
  virtual void cp_async(llvm::Value* place, llvm::Value* pointer, int bytes, llvm::Value* read) = 0;
  virtual void commit_cp_async() = 0;
  // This thread arrives at the mbarrier once all the copies that it has started are done.
  virtual void arrive_after_cp_async(llvm::Value* barrier) = 0;
  virtual void await_cp_async(int running_groups) = 0;

  // ldmatrix: lanes 8i to 8i + 7 name the rows of matrix i.
  virtual Items load_matrices(llvm::Value* place, int count, bool transposed) = 0;
  // mma.sync, on four, two and four registers.
  virtual Items warp_product(OperandTypes types, const Items& a, const Items& b,
                             const Items& accumulators) = 0;
  // Orders the warpgroups' products, for speed alone. Each waits for its own turn, an i32, which
  // the one before it passes on.
  virtual void await_turn(llvm::Value* /*turn*/) {}
  virtual void pass_turn(llvm::Value* /*turn*/) {}
  // What this gives is of use only to `await_product`, which gives the accumulators.
  virtual Items start_product(const WarpgroupProduct& product) = 0;
  // With `late`, the work that comes before this is not to be moved behind it.
  virtual Items await_product(const Items& started, int running_later, bool late) = 0;
};

}  // namespace tile::lower
