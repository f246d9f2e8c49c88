#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "compiler/ir/query.h"
#include "compiler/layout/rounding.h"
#include "compiler/passes/matrix/fragments.h"
#include "compiler/passes/matrix/matrix_passes.h"
#include "compiler/passes/matrix/staging.h"

namespace tile {
namespace {

using namespace ir;

// A persistent block has the multiprocessor to itself. Others do better to leave room for a second.
constexpr int kMostStagesWhenPersistent = 8;
constexpr int kMostStages = 4;
constexpr int kLeastStagesToShareProcessor = 3;
constexpr int64_t kRoomForBarriers = 1024;

// The rings that a loop of the user's fills.
void find_streams(const Region& region, int loops, std::set<int>& streams) {
  for (const Op& op : region.ops) {
    if (op.kind == OpKind::Fetch && loops > 0) streams.insert(op.get<int>());
    for (const Region& inner : op.regions) find_streams(inner, loops + is_loop(op), streams);
  }
}

// A ring that cp.async fills lasts only as long as its loop.
int64_t scratch_beside_rings(const Region& region, bool beside) {
  beside |= std::ranges::count(region.ops, OpKind::Fetch, &Op::kind) > 0;
  int64_t most = 0;
  for (const Op& op : region.ops) {
    if (beside) most = std::max(most, op.scratch.bytes);
    for (const Region& inner : op.regions)
      most = std::max(most, scratch_beside_rings(inner, beside));
  }
  return most;
}

int64_t bytes_of(const Buffer& buffer) {
  return round_up(element_count(buffer.shape) * byte_size(buffer.element),
                  buffer.staging ? SharedTile::kAlignment : SharedTile::kWidestPanel);
}

}  // namespace

void size_rings(Kernel& kernel, const PassContext& context) {
  std::set<int> streams;
  find_streams(kernel.body, kernel.persistent ? -1 : 0, streams);
  if (streams.empty()) return;

  int64_t others =
      scratch_beside_rings(kernel.body, has_feed(kernel, Feed::Bulk)) + kRoomForBarriers;
  int64_t stage = 0;
  for (int i = 0; i < std::ssize(kernel.buffers); ++i) {
    const Buffer& buffer = kernel.buffers[i];
    if (streams.contains(i)) {
      stage += round_up(buffer.staging->tile.bytes(), SharedTile::kAlignment);
    } else if (buffer.is_shared()) {
      others += bytes_of(buffer);
    }
  }
  const int64_t limit = context.target.arch->shared_bytes;
  const int64_t fit = (limit - others) / stage;
  int64_t wanted = kernel.persistent ? kMostStagesWhenPersistent : kMostStages;
  if (const int64_t in_half = (limit / 2 - others) / stage;
      !kernel.persistent && in_half >= kLeastStagesToShareProcessor)
    wanted = std::min(wanted, in_half);
  if (kernel.hints.stages > 0) wanted = kernel.hints.stages;
  const auto stages = static_cast<int>(std::max<int64_t>(std::min(wanted, fit), 2));
  for (const int stream : streams) set_slots(kernel.buffers[stream], stages);

  // With a second slot, what is fetched once for a tile arrives during the tile before.
  int64_t left = limit - others - stages * stage;
  for (Buffer& buffer : kernel.buffers) {
    if (!kernel.persistent || !buffer.staging || buffer.staging->feed != Feed::Bulk ||
        buffer.staging->slots > 1 || bytes_of(buffer) > left)
      continue;
    left -= bytes_of(buffer);
    set_slots(buffer, 2);
  }
}

}  // namespace tile
