// A kernel that fetches by TMA gets one more warpgroup, of which one thread runs ahead through the
// kernel's control flow and starts the copies. The warpgroup gives up its registers to the others.
#include "compiler/ir/query.h"
#include "compiler/lower/llvm_values.h"
#include "compiler/lower/matrix/matrix_ops.h"
#include "compiler/passes/matrix/fragments.h"
#include "compiler/passes/matrix/staging.h"

namespace tile::lower {
namespace {

using llvm::Value;

constexpr int kRegisterStep = 8;

constexpr int kMostRegisters = 255;

// With more than two warpgroups to feed, the producer may have to spill so that they need not.
int registers_of_producer(const ir::Kernel& kernel) {
  return kernel.threads > 2 * kWarpgroupSize ? 32 : 40;
}

int registers_of_consumer(const ir::Kernel& kernel) {
  const int spare = (registers_at_start(kernel) - registers_of_producer(kernel)) * kWarpgroupSize;
  return registers_at_start(kernel) + spare / kernel.threads / kRegisterStep * kRegisterStep;
}

// Shared memory must outlast the copies that read it.
void finish_sends(Emitter& emitter) {
  if (has_feed(emitter.kernel(), ir::Feed::Outgoing)) emitter.matrix().await_sends(0);
}

}  // namespace

int producer_threads(const ir::Kernel& kernel) {
  return has_feed(kernel, ir::Feed::Bulk) ? kWarpgroupSize : 0;
}

int registers_at_start(const ir::Kernel& kernel) {
  if (producer_threads(kernel) == 0) return kernel.registers;
  const int each = registers_with_producer(kernel.threads);
  return each > kMostRegisters ? 0 : each;
}

void emit_roles(Emitter& emitter, const std::function<void(Emitter&)>& run) {
  const ir::Kernel& kernel = emitter.kernel();
  Builder& builder = emitter.builder();
  if (!ir::contains(kernel.body, ir::OpKind::Await)) return run(emitter);
  MatrixPrimitives& device = emitter.matrix();
  Value* warp = emitter.place().warp =
      device.uniform(builder.CreateUDiv(emitter.thread_index(), builder.getInt32(kWarpSize)));
  if (producer_threads(kernel) == 0) {
    run(emitter);
    return finish_sends(emitter);
  }

  start_rings(emitter);
  const bool moves_registers = registers_at_start(kernel) > 0;
  Value* first_producer = builder.getInt32(kernel.threads / kWarpSize);
  const auto consume = [&] {
    if (moves_registers) device.set_registers(registers_of_consumer(kernel), true);
    run(emitter);
    finish_sends(emitter);
    return Items();
  };
  const auto produce = [&] {
    if (moves_registers) device.set_registers(registers_of_producer(kernel), false);
    const ir::Kernel producer = producer_of(kernel);
    Emitter ahead = emitter.for_producer(producer);
    return emitter.when(builder.CreateICmpEQ(warp, first_producer), [&] {
      return emitter.when(device.elect(), [&] {
        run(ahead);
        drain_rings(ahead);
        return Items();
      });
    });
  };
  branch(builder, builder.CreateICmpULT(warp, first_producer), consume, produce);
}

}  // namespace tile::lower
