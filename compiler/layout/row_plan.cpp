#include "compiler/layout/row_plan.h"

#include <algorithm>
#include <numeric>
#include <tuple>

#include "compiler/layout/costs.h"
#include "compiler/layout/rounding.h"

namespace tile {
namespace {

std::vector<int> all_items(const Index& index) {
  std::vector<int> items(index.item.size());
  std::iota(items.begin(), items.end(), 0);
  return items;
}

bool rows_stay_in_warps(const Layout& from, const Layout& to, int row_axis, int block_threads) {
  // Each warp must hold whole copies, or be a whole part of one, to have a first of its own.
  for (const int64_t count : {from.thread_count(), to.thread_count()}) {
    if (count % kWarpSize != 0 && kWarpSize % count != 0) return false;
  }
  if (!split_at_warp(ThreadSum::copy_number(from, block_threads), block_threads) ||
      !split_at_warp(ThreadSum::copy_number(to, block_threads), block_threads)) {
    return false;
  }
  for (int axis = 0; axis < from.rank(); ++axis) {
    auto source = split_at_warp(ThreadSum::along(from, axis), block_threads);
    auto target = split_at_warp(ThreadSum::along(to, axis), block_threads);
    if (!source || !target || source->warp != target->warp) return false;
    if (axis == row_axis && !source->warp.is_zero()) return false;
  }
  return true;
}

// The layout of one warp's elements alone, closed up.
Layout one_warp(const Layout& layout) {
  std::vector<Digit> digits;
  Shape filled(layout.rank(), 1);
  for (Digit digit : layout.digits()) {
    if (digit.owner == Owner::Thread) {
      digit.size = std::clamp<int64_t>(kWarpSize / digit.stride, 1, digit.size);
    }
    if (digit.axis >= 0) {
      digit.weight = filled[digit.axis];
      filled[digit.axis] *= digit.size;
    }
    digits.push_back(digit);
  }
  return {layout.rank(), std::move(digits)};
}

void place(RowSide& side, const Layout& layout, const Shape& strides, int row_axis) {
  side.row_start = Index::zero(layout.item_count());
  for (int axis = 0; axis < layout.rank(); ++axis) {
    if (axis != row_axis) side.row_start.add(Index::along(layout, axis), strides[axis]);
  }
  side.own_place = side.row_start;
  side.own_place.add(Index::along(layout, row_axis), strides[row_axis]);
}

// Takes the reads to be as regular as the target's own places.
int64_t cost_of(const RowPlan& plan, int element_bytes, int block_threads) {
  int lanes = std::min(block_threads, kWarpSize);
  int64_t cost =
      count_wavefronts(plan.target.own_place.thread.in_first_warp(), lanes, 1, element_bytes) *
      kWavefrontCost * std::ssize(plan.target.own_place.item);
  PerLane<int64_t> bases = plan.source.own_place.thread.in_first_warp();
  for (const SharedAccess& store : plan.source.stores(element_bytes)) {
    cost += kInstructionCost +
            count_wavefronts(bases, lanes, std::ssize(store.items), element_bytes) * kWavefrontCost;
  }
  return cost;
}

RowPlan with_pitch(RowPlan plan, const Layout& from, const Layout& to, Shape extents, int axis,
                   int64_t padding) {
  extents.back() += padding;
  Shape strides(extents.size());
  std::exclusive_scan(extents.rbegin(), extents.rend(), strides.rbegin(), int64_t{1},
                      std::multiplies());
  plan.elements = round_up(element_count(extents), kWidestSharedAccess);
  plan.stride = strides[axis];
  place(plan.source, from, strides, axis);
  place(plan.target, to, strides, axis);
  return plan;
}

}  // namespace

std::vector<SharedAccess> RowSide::stores(int element_bytes) const {
  std::vector<Bound> writers = bounds;
  writers.push_back({{copy, Index::zero(std::ssize(own_place.item)).item}, 0, 1});
  return group_accesses(own_place, writers, all_items(own_place), element_bytes);
}

std::vector<SharedAccess> RowSide::loads(int element_bytes) const {
  return group_accesses(own_place, bounds, all_items(own_place), element_bytes);
}

RowPlan plan_rows(const Layout& from, const Shape& from_shape, const Layout& to,
                  const Shape& to_shape, int axis, int element_bytes, int block_threads) {
  bool within_warp = rows_stay_in_warps(from, to, axis, block_threads);
  Layout source = within_warp ? one_warp(from) : from;
  Layout target = within_warp ? one_warp(to) : to;
  int sharers = within_warp ? std::min(block_threads, kWarpSize) : block_threads;
  RowPlan plan{.within_warp = within_warp};
  plan.source.bounds = bounds_of(from, from_shape);
  plan.target.bounds = bounds_of(to, to_shape);
  plan.source.copy = ThreadSum::copy_number(source, sharers);
  plan.target.copy = ThreadSum::copy_number(target, sharers);

  Shape extents = from_shape;
  std::ranges::transform(extents, source.shape(), extents.begin(), std::ranges::min);
  RowPlan best = with_pitch(plan, source, target, extents, axis, 0);
  if (element_count(extents) == extents.back()) return best;
  int64_t least = cost_of(best, element_bytes, block_threads);
  for (int bytes = std::max(element_bytes, 4); bytes <= kWidestSharedAccess; bytes *= 2) {
    int64_t padding = bytes / element_bytes;
    if (2 * padding > extents.back()) break;
    RowPlan padded = with_pitch(plan, source, target, extents, axis, padding);
    int64_t cost = cost_of(padded, element_bytes, block_threads);
    if (cost < least) std::tie(least, best) = std::pair(cost, std::move(padded));
  }
  return best;
}

}  // namespace tile
