#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "compiler/diagnostics/diagnostic.h"
#include "compiler/ir/query.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/tile_limits.h"

namespace tile {
namespace {

using namespace ir;

// Registers that a thread gives to its part of a tile. Every warp repeats the last steps of a
// reduction, so kernels with one do better with fewer, fuller threads.
constexpr double kRegistersWhenReducing = 32;
constexpr double kRegistersOtherwise = 16;
constexpr double kRegistersOnCpu = 64;
// Smaller blocks cannot fill a multiprocessor, which holds at most 32 of them.
constexpr int kThreadsToFill = 128;

int64_t registers_of(const Value* value) {
  if (!value->type.is_tile()) return 0;
  return element_count(value->type.shape) * ceil_div(byte_size(value->type.element), 4);
}

// A row can take any number of warps, and the one that leaves the least excess is best. Past 256
// threads, fuller ones let more blocks share a multiprocessor.
int threads_for_row(int64_t registers) {
  constexpr int64_t kLargeBlock = 256;
  constexpr double kCostOfOddShare = 0.05;
  constexpr double kCostOfLargeBlock = 0.1;
  int64_t best = kMaxThreads;
  double lowest = std::numeric_limits<double>::infinity();
  for (int64_t share = 32; share <= 64; share += 8) {
    const int64_t threads = round_up(ceil_div(registers, share), kWarpSize);
    const double cost =
        static_cast<double>(threads * share) / static_cast<double>(registers) +
        kCostOfOddShare * std::abs(std::log2(static_cast<double>(share) / kRegistersWhenReducing)) +
        (threads > kLargeBlock ? kCostOfLargeBlock : 0);
    if (threads > kMaxThreads || cost >= lowest) continue;
    best = threads;
    lowest = cost;
  }
  return static_cast<int>(best);
}

int pick(const Kernel& kernel, const PassContext& context, int64_t elements) {
  if (context.for_cpu() && elements <= kMaxItemsOnCpu) return 1;
  int64_t registers = 1;
  bool reduces = false;
  bool only_rows = true;  // And no op but reductions moves their elements between threads.
  walk(kernel.body, [&](const Op& op) {
    reduces |= op.kind == OpKind::Reduce || op.kind == OpKind::Scan;
    int64_t results = 0;
    only_rows &= op.kind != OpKind::Scan && op.kind != OpKind::Flip && op.kind != OpKind::Gather &&
                 op.kind != OpKind::Scatter && !is_loop(op);
    for (const Value* result : op.results) {
      results += registers_of(result);
      only_rows &= result->type.rank() <= 1;
    }
    // What a loop carries is the thread's main state, and can have twice the room.
    registers = std::max(registers, is_loop(op) ? results / 2 : results);
  });
  if (reduces) registers *= kernel.hints.crowding;
  if (reduces && only_rows && !context.for_cpu()) return threads_for_row(registers);
  const double each = context.for_cpu() ? kRegistersOnCpu
                      : reduces         ? kRegistersWhenReducing
                                        : kRegistersOtherwise;
  auto threads =
      static_cast<int64_t>(std::exp2(std::round(std::log2(static_cast<double>(registers) / each))));
  if (!reduces && !context.for_cpu()) {
    const auto with_four_items = std::bit_floor(static_cast<uint64_t>(elements / 4));
    threads =
        std::max(threads, std::min<int64_t>(kThreadsToFill, static_cast<int64_t>(with_four_items)));
  }
  return static_cast<int>(std::clamp<int64_t>(threads, kWarpSize, kMaxThreads));
}

}  // namespace

void choose_threads(Kernel& kernel, const PassContext& context) {
  if (!kernel.has_blocks) {
    kernel.threads = context.for_cpu() ? 1 : kPointsPerGpuBlock;
    return;
  }
  const Op* largest = largest_tile(kernel);
  const int64_t elements = largest != nullptr ? largest_size(*largest) : 1;
  if (kernel.threads == 0) kernel.threads = pick(kernel, context, elements);
  const int64_t limit = std::min(kMaxWholeTile, kernel.threads * kMaxItems);
  if (elements <= limit) return;
  throw CompileError(
      "tile-too-large", largest->span,
      fmt::format("this tile has {} elements, but a block of {} threads holds at most {}", elements,
                  kernel.threads, limit))
      .note(
          "a larger tile works when it has no stated layout and only goes from loads, through "
          "elementwise math, to reductions and stores");
}

}  // namespace tile
