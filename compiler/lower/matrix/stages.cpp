// Each thread keeps its own count of the stages that it has filled, acquired and released. Where
// TMA fills them, a stage has two mbarriers, whose phases count the laps of the buffer:
//
//   producer: await "empty"; expect the bytes at "full"; start the copy
//   consumer: await "full"; multiply; each warp arrives at "empty"
//
// A new mbarrier acts as if a phase of parity 1 had just ended, so the first lap does not wait.
#include <algorithm>
#include "compiler/lower/matrix/matrix_ops.h"

namespace tile::lower {
namespace {

using ir::CopyMethod;
using llvm::Value;

enum class Count : uint8_t { Filled, Acquired, Released };

class StageCursor {
 public:
  StageCursor(Emitter& emitter, int buffer)
      : emitter_(emitter),
        builder_(emitter.builder()),
        buffer_(buffer),
        stages_(emitter.kernel().stages.at(buffer)) {}

  const ir::Stages& stages() const { return stages_; }

  struct Turn {
    Value* stage;
    Value* parity;
  };

  Turn take_turn(Count count) {
    llvm::Type* word = builder_.getInt32Ty();
    Value* stage_variable = variable(count, 0);
    Value* parity_variable = variable(count, 1);
    const Turn turn{builder_.CreateLoad(word, stage_variable),
                    builder_.CreateLoad(word, parity_variable)};
    Value* wraps = builder_.CreateICmpEQ(turn.stage, builder_.getInt32(stages_.count - 1));
    builder_.CreateStore(
        builder_.CreateSelect(wraps, builder_.getInt32(0),
                              builder_.CreateAdd(turn.stage, builder_.getInt32(1))),
        stage_variable);
    builder_.CreateStore(builder_.CreateXor(turn.parity, builder_.CreateZExt(wraps, word)),
                         parity_variable);
    return {stages_.count == 1 ? builder_.getInt32(0) : turn.stage, turn.parity};
  }

  Value* place(Value* stage) const {
    return nth(emitter_.kernel().offset_of(buffer_), stage, stages_.tile.bytes());
  }
  Value* full(Value* stage) const { return nth(stages_.barriers, stage, kMbarrierBytes); }
  Value* empty(Value* stage) const {
    return nth(stages_.barriers + stages_.count * kMbarrierBytes, stage, kMbarrierBytes);
  }

  void await(Value* barrier, Value* parity) const {
    emitter_.matrix().await_phase(barrier, parity, stages_.multicast);
  }

 private:
  Value* nth(int64_t start, Value* index, int64_t bytes) const {
    return builder_.CreateAdd(builder_.CreateMul(index, builder_.getInt32(bytes)),
                              builder_.getInt32(start));
  }

  Value* variable(Count count, int part) {
    Value*& variable =
        emitter_.context().stage_cursors[{buffer_, 2 * static_cast<int>(count) + part}];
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
  const ir::Stages& stages_;
};

}  // namespace

Stage next_stage_to_fill(Emitter& emitter, int buffer) {
  StageCursor cursor(emitter, buffer);
  const StageCursor::Turn turn = cursor.take_turn(Count::Filled);
  if (cursor.stages().copy != CopyMethod::TmaLoad) return {cursor.place(turn.stage), nullptr};
  cursor.await(cursor.empty(turn.stage), emitter.builder().CreateXor(turn.parity, 1));
  return {cursor.place(turn.stage), cursor.full(turn.stage)};
}

void lower_acquire(Emitter& emitter, const ir::Op& op) {
  StageCursor cursor(emitter, ir::buffer_of(op));
  const StageCursor::Turn turn = cursor.take_turn(Count::Acquired);
  if (cursor.stages().copy == CopyMethod::TmaLoad)
    cursor.await(cursor.full(turn.stage), turn.parity);
  emitter.define(op.result(), {cursor.place(turn.stage)});
}

// Both blocks write a stage of a multicast buffer, so both must hear that it is empty.
void lower_release(Emitter& emitter, const ir::Op& op) {
  StageCursor cursor(emitter, ir::buffer_of(op));
  if (cursor.stages().copy != CopyMethod::TmaLoad) return;
  Builder& builder = emitter.builder();
  if (cursor.stages().read_by_warps) {
    emitter.matrix().fence_async_proxy();
    emitter.device().barrier(ir::Scope::Warp);
  }
  const bool multicast = cursor.stages().multicast;
  Value* empty = cursor.empty(cursor.take_turn(Count::Released).stage);
  Value* lane = emitter.lane_index();
  const int blocks = multicast ? emitter.kernel().cluster : 1;
  emitter.when(builder.CreateICmpULT(lane, builder.getInt32(blocks)), [&] {
    emitter.matrix().arrive(empty, multicast ? lane : nullptr);
    return Items();
  });
}

void lower_init_stages(Emitter& emitter) {
  const ir::ScheduledKernel& kernel = emitter.kernel();
  Builder& builder = emitter.builder();
  emitter.when(builder.CreateIsNull(emitter.thread_index()), [&] {
    for (const auto& [buffer, stages] : kernel.stages) {
      if (stages.copy != CopyMethod::TmaLoad) continue;
      const StageCursor cursor(emitter, buffer);
      const int warps = kernel.threads / kWarpSize * (stages.multicast ? kernel.cluster : 1);
      for (int stage = 0; stage < stages.count; ++stage) {
        emitter.matrix().init_barrier(cursor.full(builder.getInt32(stage)), 1);
        emitter.matrix().init_barrier(cursor.empty(builder.getInt32(stage)), warps);
      }
    }
    emitter.matrix().fence_async_proxy();
    return Items();
  });
  emitter.matrix().synchronize_all(
      std::ranges::any_of(kernel.stages, [](const auto& entry) { return entry.second.multicast; }));
}

void lower_drain(Emitter& emitter, const ir::Op& op) {
  for (int stage = 0; stage < emitter.kernel().stages_of(op).count; ++stage)
    next_stage_to_fill(emitter, ir::buffer_of(op));
}

}  // namespace tile::lower
