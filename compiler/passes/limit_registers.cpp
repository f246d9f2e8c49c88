// A block of a cluster spends much of its time waiting for the others, so it pays to have as many
// blocks on a multiprocessor as their tiles allow. Left alone, ptxas may take twice the registers.
#include <algorithm>

#include "compiler/ir/query.h"
#include "compiler/passes/passes.h"

namespace tile {
namespace {

using namespace ir;

constexpr int64_t kRegistersOfProcessor = 64 * 1024;
constexpr int64_t kRegisterStep = 8;
// Each has its own share of the registers, and takes whole warps.
constexpr int64_t kSchedulers = 4;
// For addresses, indices and the work in hand.
constexpr int64_t kSpareRegisters = 16;
constexpr int64_t kSpareForRaggedRows = 8;
// Beyond this the estimate is too rough to be of use.
constexpr int64_t kMostToLimit = 128;

int64_t registers_of(const Value* value) {
  return value->layout ? ceil_div(value->layout->item_count() * byte_size(value->type.element), 4)
                       : 0;
}

// The most that tiles hold between two of the kernel's outermost ops.
int64_t peak_of_tiles(const Kernel& kernel) {
  std::unordered_map<const Value*, int64_t> live;
  int64_t total = 0;
  int64_t peak = 0;
  for (auto op = kernel.body.ops.rbegin(); op != kernel.body.ops.rend(); ++op) {
    for (const Value* result : op->results) total -= live[result];
    for_each_use(*op, [&](const Value* value) {
      if (live.try_emplace(value, registers_of(value)).second) total += live[value];
    });
    peak = std::max(peak, total);
  }
  return peak;
}

int registers_for(int64_t blocks, const Kernel& kernel) {
  constexpr int64_t kFewest = 24;
  constexpr int64_t kMost = 255;
  const int64_t warps = round_up(blocks * ceil_div(kernel.threads, kWarpSize), kSchedulers);
  const int64_t each = kRegistersOfProcessor / (warps * kWarpSize);
  return static_cast<int>(std::clamp(each / kRegisterStep * kRegisterStep, kFewest, kMost));
}

}  // namespace

void limit_registers(Kernel& kernel, const PassContext& /*context*/) {
  if (kernel.hints.occupancy > 0 && !contains(kernel.body, OpKind::Matmul)) {
    kernel.registers = registers_for(kernel.hints.occupancy, kernel);
    return;
  }
  if (kernel.cluster == 1 || kernel.persistent) return;
  bool ragged = false;
  walk(kernel.body,
       [&](const Op& op) { ragged |= is_access(op) && !op.get<Access>().plan.whole_groups; });
  const int64_t needed = round_up(
      peak_of_tiles(kernel) + kSpareRegisters + (ragged ? kSpareForRaggedRows : 0), kRegisterStep);
  const int64_t blocks = kRegistersOfProcessor / (needed * kernel.threads);
  if (needed > kMostToLimit || blocks < 2) return;
  kernel.registers = registers_for(blocks, kernel);
}

}  // namespace tile
