// Each thread keeps its own count of the stages that it has filled, acquired and released. Where
// TMA or a producer fills them, a stage has two mbarriers, whose phases count the laps of the
// buffer:
//
//   producer: await "empty"; expect the bytes at "full"; start the copy
//   consumer: await "full"; multiply; each warp arrives at "empty"
//
// A new mbarrier acts as if a phase of parity 1 had just ended, so the first lap does not wait.
//
// Buffers may share a ring of mbarriers. Its leader waits and releases for all. In the producer,
// the first buffer that TMA fills waits for those that it does, and likewise for cp.async.
#include <algorithm>
#include "compiler/lower/matrix/matrix_ops.h"

namespace tile::lower {
namespace {

using ir::CopyMethod;
using llvm::Value;

enum class Count : uint8_t { Filled, Acquired, Released };

enum Part : uint8_t { kNextStage, kParity, kLastStage, kParts };

class StageCursor {
 public:
  StageCursor(Emitter& emitter, int buffer)
      : emitter_(emitter),
        builder_(emitter.builder()),
        buffer_(buffer),
        stages_(emitter.kernel().stages.at(buffer)),
        ring_(emitter.kernel().ring_of(buffer)) {}

  const ir::Stages& stages() const { return stages_; }

  const ir::Stages& leader() const {
    return stages_.leader < 0 ? stages_ : emitter_.kernel().stages.at(stages_.leader);
  }

  int count_in_ring(const std::function<bool(const ir::Stages&)>& test) const {
    return static_cast<int>(std::ranges::count_if(
        ring_, [&](int other) { return test(emitter_.kernel().stages.at(other)); }));
  }
  bool is_multicast() const { return count_in_ring(&ir::Stages::multicast) > 0; }

  // Those of the ring that are filled as this one is.
  std::vector<int> alike() const {
    std::vector<int> buffers = ring_;
    std::erase_if(buffers, [&](int other) {
      return emitter_.kernel().stages.at(other).uses_tma() != stages_.uses_tma();
    });
    return buffers;
  }

  Value* last_stage(Count count) {
    return builder_.CreateLoad(builder_.getInt32Ty(), variable(count, kLastStage));
  }

  struct Turn {
    Value* stage;
    Value* parity;
  };

  Turn take_turn(Count count) {
    llvm::Type* word = builder_.getInt32Ty();
    Value* stage_variable = variable(count, kNextStage);
    Value* parity_variable = variable(count, kParity);
    const Turn turn{builder_.CreateLoad(word, stage_variable),
                    builder_.CreateLoad(word, parity_variable)};
    Value* wraps = builder_.CreateICmpEQ(turn.stage, builder_.getInt32(stages_.count - 1));
    builder_.CreateStore(
        builder_.CreateSelect(wraps, builder_.getInt32(0),
                              builder_.CreateAdd(turn.stage, builder_.getInt32(1))),
        stage_variable);
    builder_.CreateStore(builder_.CreateXor(turn.parity, builder_.CreateZExt(wraps, word)),
                         parity_variable);
    Value* stage = stages_.count == 1 ? builder_.getInt32(0) : turn.stage;
    builder_.CreateStore(stage, variable(count, kLastStage));
    return {stage, turn.parity};
  }

  Value* place(Value* stage) const {
    return nth(emitter_.kernel().offset_of(buffer_), stage, stages_.tile.bytes());
  }
  Value* full(Value* stage) const { return nth(leader().barriers, stage, kMbarrierBytes); }
  Value* empty(Value* stage) const {
    return nth(leader().barriers + stages_.count * kMbarrierBytes, stage, kMbarrierBytes);
  }

  void await(Value* barrier, Value* parity) const {
    emitter_.matrix().await_phase(barrier, parity, is_multicast());
  }

 private:
  Value* nth(int64_t start, Value* index, int64_t bytes) const {
    return builder_.CreateAdd(builder_.CreateMul(index, builder_.getInt32(bytes)),
                              builder_.getInt32(start));
  }

  Value* variable(Count count, Part part) {
    Value*& variable =
        emitter_.context().stage_cursors[{buffer_, kParts * static_cast<int>(count) + part}];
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
  std::vector<int> ring_;
};

}  // namespace

Stage next_stage_to_fill(Emitter& emitter, int buffer) {
  StageCursor cursor(emitter, buffer);
  const std::vector<int> alike = cursor.alike();
  const auto result = [&](Value* stage) {
    return Stage{cursor.place(stage), cursor.full(stage), buffer == alike.back()};
  };
  if (buffer != alike.front())
    return result(StageCursor(emitter, alike.front()).last_stage(Count::Filled));
  const StageCursor::Turn turn = cursor.take_turn(Count::Filled);
  if (!cursor.leader().has_barriers()) return {cursor.place(turn.stage), nullptr};
  cursor.await(cursor.empty(turn.stage), emitter.builder().CreateXor(turn.parity, 1));
  return result(turn.stage);
}

void lower_acquire(Emitter& emitter, const ir::Op& op) {
  StageCursor cursor(emitter, ir::buffer_of(op));
  if (const int leader = cursor.stages().leader; leader >= 0)
    return emitter.define(op.result(),
                          {cursor.place(StageCursor(emitter, leader).last_stage(Count::Acquired))});
  const StageCursor::Turn turn = cursor.take_turn(Count::Acquired);
  if (cursor.stages().has_barriers()) cursor.await(cursor.full(turn.stage), turn.parity);
  // wgmma reads through the async proxy, and cp.async wrote without it.
  if (cursor.count_in_ring([](const ir::Stages& each) {
        return each.has_producer && !each.uses_tma() && !each.read_by_warps;
      }) > 0)
    emitter.matrix().fence_async_proxy();
  emitter.define(op.result(), {cursor.place(turn.stage)});
}

// Both blocks write a stage of a multicast buffer, so both must hear that it is empty. Only what
// the warps read themselves must be ordered before that, and only for the block that overwrites it.
void lower_release(Emitter& emitter, const ir::Op& op) {
  StageCursor cursor(emitter, ir::buffer_of(op));
  if (!cursor.stages().has_barriers()) return;
  Builder& builder = emitter.builder();
  const auto warps_read = [&](const std::function<bool(const ir::Stages&)>& test) {
    return cursor.count_in_ring(
               [&](const ir::Stages& each) { return each.read_by_warps && test(each); }) > 0;
  };
  const bool any_is_read = cursor.count_in_ring(&ir::Stages::read_by_warps) > 0;
  if (warps_read(&ir::Stages::uses_tma)) emitter.matrix().fence_async_proxy();
  if (any_is_read) emitter.device().barrier(ir::Scope::Warp);
  Value* empty = cursor.empty(cursor.take_turn(Count::Released).stage);
  Value* lane = emitter.lane_index();
  const bool tells_both_alike =
      cursor.is_multicast() && warps_read(&ir::Stages::multicast) == any_is_read;
  emitter.when(builder.CreateICmpULT(
                   lane, builder.getInt32(tells_both_alike ? emitter.kernel().cluster : 1)),
               [&] {
                 emitter.matrix().arrive(empty, tells_both_alike ? lane : nullptr, any_is_read);
                 if (cursor.is_multicast() && !tells_both_alike) {
                   Value* rank =
                       builder.CreateTrunc(emitter.context().indices.back(), builder.getInt32Ty());
                   emitter.matrix().arrive(empty, builder.CreateXor(rank, 1), false);
                 }
                 return Items();
               });
}

void lower_init_stages(Emitter& emitter) {
  const ir::ScheduledKernel& kernel = emitter.kernel();
  Builder& builder = emitter.builder();
  emitter.when(builder.CreateIsNull(emitter.thread_index()), [&] {
    for (const auto& [buffer, stages] : kernel.stages) {
      if (!stages.has_barriers()) continue;
      const StageCursor cursor(emitter, buffer);
      const int warps = kernel.threads / kWarpSize * (cursor.is_multicast() ? kernel.cluster : 1);
      int copiers = 0;
      for (const int other : kernel.ring_of(buffer)) {
        if (!kernel.stages.at(other).uses_tma()) copiers = kernel.stages.at(other).copiers;
      }
      const int fillers = cursor.count_in_ring(&ir::Stages::uses_tma) + copiers;
      for (int stage = 0; stage < stages.count; ++stage) {
        emitter.matrix().init_barrier(cursor.full(builder.getInt32(stage)), fillers);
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
