#include "compiler/ir/scheduled.h"

#include <algorithm>
#include <numeric>

#include "compiler/arch/arch.h"
#include "compiler/ir/rewrite.h"
#include "compiler/layout/rounding.h"
#include "compiler/layout/thread_sum.h"
#include "runtime/abi/tensor_map.h"

namespace tile::ir {

bool AccessPlan::is_proven(size_t axis) const {
  return std::ranges::count(proven, static_cast<int>(axis)) > 0;
}

int AccessPlan::width_in(const Layout& layout) const {
  return unit_axis < 0 ? 1 : static_cast<int>(std::gcd(layout.run_length(unit_axis), width));
}

const Scratch& scratch_of(const Op& op) {
  static constexpr Scratch kNone;
  return op.plan ? op.plan->scratch : kNone;
}

Plan& edit_plan(Op& op) {
  if (op.plan.use_count() != 1) op.plan = std::make_shared<Plan>(op.plan ? *op.plan : Plan());
  return *op.plan;
}

int64_t Stages::box_rows() const {
  const auto shares_out = [&](int64_t rows) {
    return !multicast || tile.rows / rows * tile.panels() % 2 == 0;
  };
  for (int64_t rows = std::min<int64_t>(tile.rows, TensorMap::kLongestBox);
       rows > SharedTile::kRowsOfPattern; rows -= SharedTile::kRowsOfPattern) {
    if (tile.rows % rows == 0 && shares_out(rows)) return rows;
  }
  return SharedTile::kRowsOfPattern;
}

Layout Stages::layout_of_pieces(int block_threads) const {
  const int threads = has_producer ? copiers : block_threads;
  const int64_t pieces = tile.row_bytes / copy_bytes;
  const int64_t across = std::gcd(pieces, threads);
  const int64_t down = threads / across;
  return Layout::items({ceil_div(tile.rows, down), pieces / across}) *
         Layout::threads({down, across});
}

std::vector<BoxOp::Axis> BoxOp::axes() const {
  std::vector<Axis> axes;
  for (size_t i = 1; i + 2 < op.operands.size(); i += 3)
    axes.push_back({op.operands[i], op.operands[i + 1], op.operands[i + 2]});
  return axes;
}

bool ScheduledKernel::copies_by(CopyMethod method) const {
  return std::ranges::any_of(stages,
                             [&](const auto& entry) { return entry.second.copy == method; });
}

bool ScheduledKernel::has_producer() const {
  return std::ranges::any_of(stages, [](const auto& entry) { return entry.second.has_producer; });
}

bool ScheduledKernel::has_wide_producer() const {
  return std::ranges::any_of(stages, [](const auto& entry) {
    return entry.second.has_producer && !entry.second.uses_tma();
  });
}

ScheduledKernel clone(const ScheduledKernel& kernel) {
  return {clone(static_cast<const Kernel&>(kernel)), static_cast<const Schedule&>(kernel)};
}

bool SureRange::holds_for(const Layout& layout, int axis, int64_t item) const {
  const int64_t least = layout.coordinate(0, item)[axis];
  return first < end && least >= first && least + ThreadSum::along(layout, axis).max() < end;
}

std::vector<int> ScheduledKernel::ring_of(int buffer) const {
  const int leader = stages.at(buffer).leader < 0 ? buffer : stages.at(buffer).leader;
  std::vector<int> ring;
  for (const auto& [other, its] : stages) {
    if (other == leader || its.leader == leader) ring.push_back(other);
  }
  return ring;
}

}  // namespace tile::ir
