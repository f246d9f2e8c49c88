// All the buffers that loops fill get one number of stages. With 128 x 256 x 64 tiles of bf16 a
// stage takes 48 KB, so four fit beside the epilogue's 32 KB in Hopper's 227.
#include <algorithm>
#include <set>

#include "compiler/analysis/resources.h"
#include "compiler/schedule/async/stages.h"

namespace tile {
namespace {

using namespace ir;

constexpr int64_t kRoomForBarriers = 1024;
constexpr int64_t kMostStages = 16;

// The buffers that a loop of the user's fills.
void find_streams(const Region& region, int loops, std::set<int>& streams) {
  for (const Op& op : region.ops) {
    if (op.kind == OpKind::Prefetch && loops > 0) streams.insert(buffer_of(op));
    for (const Region& inner : op.regions) find_streams(inner, loops + is_loop(op), streams);
  }
}

// A buffer that cp.async fills lasts only as long as its loop.
int64_t scratch_beside_stages(const Region& region, bool beside) {
  beside |= std::ranges::count(region.ops, OpKind::Prefetch, &Op::kind) > 0;
  int64_t most = 0;
  for (const Op& op : region.ops) {
    if (beside) most = std::max(most, scratch_of(op).bytes);
    for (const Region& inner : op.regions)
      most = std::max(most, scratch_beside_stages(inner, beside));
  }
  return most;
}

int64_t padded_bytes(const ScheduledKernel& kernel, int buffer) {
  return round_up(bytes_of(kernel.buffers[buffer]), kernel.stages.contains(buffer)
                                                        ? SharedTile::kAlignment
                                                        : SharedTile::kWidestPanel);
}

}  // namespace

void choose_stages(ScheduledKernel& kernel, const PassContext& context) {
  std::set<int> streams;
  find_streams(kernel.body, kernel.persistent ? -1 : 0, streams);
  if (streams.empty()) return;
  int64_t others =
      scratch_beside_stages(kernel.body, kernel.has_stage_barriers()) + kRoomForBarriers;
  int64_t stage = 0;
  for (int buffer = 0; buffer < std::ssize(kernel.buffers); ++buffer) {
    if (streams.contains(buffer)) {
      stage += round_up(kernel.stages.at(buffer).tile.bytes(), SharedTile::kAlignment);
    } else if (kernel.buffers[buffer].is_shared()) {
      others += padded_bytes(kernel, buffer);
    }
  }

  const Heuristics& heuristics = context.heuristics();
  const int64_t limit = context.target.shared_bytes();
  int64_t wanted =
      kernel.persistent ? heuristics.most_stages_when_persistent : heuristics.most_stages;
  wanted = std::clamp<int64_t>(heuristics.least_bytes_in_stages / stage, wanted, kMostStages);
  if (const int64_t in_half = (limit / 2 - others) / stage;
      !kernel.persistent && in_half >= heuristics.least_stages_to_share_processor)
    wanted = std::min(wanted, in_half);
  if (kernel.hints.stages > 0) wanted = kernel.hints.stages;

  const auto count =
      static_cast<int>(std::max<int64_t>(std::min(wanted, (limit - others) / stage), 2));
  for (const int stream : streams) set_stage_count(kernel, stream, count);

  // With a second stage, what is loaded once for a tile arrives during the tile before.
  int64_t left = limit - others - count * stage;
  for (const auto& [buffer, stages] : kernel.stages) {
    if (!kernel.persistent || !stages.has_producer || stages.count > 1 ||
        padded_bytes(kernel, buffer) > left)
      continue;
    left -= padded_bytes(kernel, buffer);
    set_stage_count(kernel, buffer, 2);
  }
}

}  // namespace tile
