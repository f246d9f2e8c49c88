// Each thread counts its own way round a ring: how often it has filled, opened and released a slot.
// In a ring that TMA fills, a slot has two mbarriers, whose phases count the laps:
//
//   producer: await "empty"; expect the bytes at "full"; start the copy
//   consumer: await "full"; multiply; each warp arrives at "empty"
//
// A new mbarrier acts as if a phase of parity 1 had just ended, so the first lap does not wait.
#include "compiler/lower/matrix/matrix_ops.h"
#include "compiler/passes/matrix/staging.h"

namespace tile::lower {
namespace {

using ir::Feed;
using llvm::Value;

enum class Count : uint8_t { Filled, Opened, Released };

class Ring {
 public:
  Ring(Emitter& emitter, int buffer)
      : emitter_(emitter),
        builder_(emitter.builder()),
        buffer_(buffer),
        staging_(*emitter.kernel().buffers[buffer].staging) {}

  const ir::Staging& staging() const { return staging_; }

  struct Turn {
    Value* slot;
    Value* parity;
  };

  Turn take_turn(Count count) {
    llvm::Type* word = builder_.getInt32Ty();
    Value* slot_variable = variable(count, 0);
    Value* parity_variable = variable(count, 1);
    const Turn turn{builder_.CreateLoad(word, slot_variable),
                    builder_.CreateLoad(word, parity_variable)};
    Value* wraps = builder_.CreateICmpEQ(turn.slot, builder_.getInt32(staging_.slots - 1));
    builder_.CreateStore(builder_.CreateSelect(wraps, builder_.getInt32(0),
                                               builder_.CreateAdd(turn.slot, builder_.getInt32(1))),
                         slot_variable);
    builder_.CreateStore(builder_.CreateXor(turn.parity, builder_.CreateZExt(wraps, word)),
                         parity_variable);
    return {staging_.slots == 1 ? builder_.getInt32(0) : turn.slot, turn.parity};
  }

  Value* place(Value* slot) const {
    return nth(emitter_.kernel().buffers[buffer_].offset, slot, staging_.tile.bytes());
  }
  Value* full(Value* slot) const { return nth(staging_.barriers, slot, kBarrierBytes); }
  Value* empty(Value* slot) const {
    return nth(staging_.barriers + staging_.slots * kBarrierBytes, slot, kBarrierBytes);
  }

  void await(Value* barrier, Value* parity) const {
    emitter_.matrix().await_phase(barrier, parity, staging_.multicast);
  }

 private:
  Value* nth(int64_t start, Value* index, int64_t bytes) const {
    return builder_.CreateAdd(builder_.CreateMul(index, builder_.getInt32(bytes)),
                              builder_.getInt32(start));
  }

  Value* variable(Count count, int part) {
    Value*& variable = emitter_.place().ring_counts[{buffer_, 2 * static_cast<int>(count) + part}];
    if (variable == nullptr) {
      llvm::BasicBlock& start = builder_.GetInsertBlock()->getParent()->getEntryBlock();
      Builder at(&start, start.begin());
      variable = at.CreateAlloca(at.getInt32Ty());
      at.CreateStore(at.getInt32(0), variable);
    }
    return variable;
  }

  Emitter& emitter_;
  Builder& builder_;
  int buffer_;
  const ir::Staging& staging_;
};

}  // namespace

Slot next_slot_to_fill(Emitter& emitter, int buffer) {
  Ring ring(emitter, buffer);
  const Ring::Turn turn = ring.take_turn(Count::Filled);
  if (ring.staging().feed != Feed::Bulk) return {ring.place(turn.slot), nullptr};
  ring.await(ring.empty(turn.slot), emitter.builder().CreateXor(turn.parity, 1));
  return {ring.place(turn.slot), ring.full(turn.slot)};
}

void lower_open(Emitter& emitter, const ir::Op& op) {
  Ring ring(emitter, op.get<int>());
  const Ring::Turn turn = ring.take_turn(Count::Opened);
  if (ring.staging().feed == Feed::Bulk) ring.await(ring.full(turn.slot), turn.parity);
  emitter.define(op.result(), {ring.place(turn.slot)});
}

// Both blocks write a slot of a multicast ring, so both must hear that it is empty.
void lower_release(Emitter& emitter, const ir::Op& op) {
  Ring ring(emitter, op.get<int>());
  if (ring.staging().feed != Feed::Bulk) return;
  Builder& builder = emitter.builder();
  if (ring.staging().read_by_warps) {
    emitter.matrix().fence_for_engines();
    emitter.device().barrier(ir::Scope::Warp);
  }
  const bool multicast = ring.staging().multicast;
  Value* empty = ring.empty(ring.take_turn(Count::Released).slot);
  Value* lane = emitter.lane_index();
  const int blocks = multicast ? emitter.kernel().cluster : 1;
  emitter.when(builder.CreateICmpULT(lane, builder.getInt32(blocks)), [&] {
    emitter.matrix().arrive(empty, multicast ? lane : nullptr);
    return Items();
  });
}

void start_rings(Emitter& emitter) {
  const ir::Kernel& kernel = emitter.kernel();
  Builder& builder = emitter.builder();
  emitter.when(builder.CreateIsNull(emitter.thread_index()), [&] {
    for (int buffer = 0; buffer < std::ssize(kernel.buffers); ++buffer) {
      const auto& staging = kernel.buffers[buffer].staging;
      if (!staging || staging->feed != Feed::Bulk) continue;
      const Ring ring(emitter, buffer);
      const int warps = kernel.threads / kWarpSize * (staging->multicast ? kernel.cluster : 1);
      for (int slot = 0; slot < staging->slots; ++slot) {
        emitter.matrix().init_barrier(ring.full(builder.getInt32(slot)), 1);
        emitter.matrix().init_barrier(ring.empty(builder.getInt32(slot)), warps);
      }
    }
    emitter.matrix().fence_for_engines();
    return Items();
  });
  emitter.matrix().synchronize_all(kernel.persistent && kernel.cluster > 1);
}

void drain_rings(Emitter& producer) {
  const auto& buffers = producer.kernel().buffers;
  for (int buffer = 0; buffer < std::ssize(buffers); ++buffer) {
    const auto& staging = buffers[buffer].staging;
    if (!staging || !staging->multicast) continue;
    for (int slot = 0; slot < staging->slots; ++slot) next_slot_to_fill(producer, buffer);
  }
}

}  // namespace tile::lower
