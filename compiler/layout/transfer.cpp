#include "compiler/layout/transfer.h"

#include <algorithm>
#include <unordered_map>

namespace tile {
namespace {

std::vector<Index> coordinates(const Layout& layout) {
  std::vector<Index> axes;
  for (int axis = 0; axis < layout.rank(); ++axis) axes.push_back(Index::along(layout, axis));
  return axes;
}

Index row_major_number(const std::vector<Index>& axes, const Shape& extents, size_t items) {
  Index number = Index::zero(items);
  int64_t stride = 1;
  for (size_t axis = axes.size(); axis-- > 0; stride *= extents[axis]) {
    number.add(axes[axis], stride);
  }
  return number;
}

// The source's coordinates of each target item.
std::vector<Index> mapped_coordinates(const ExchangeRequest& request) {
  std::vector<Index> axes = coordinates(request.to);
  if (request.map.kind == IndexMap::Kind::Slice) {
    for (size_t axis = 0; axis < axes.size(); ++axis) axes[axis].add(request.map.origin[axis]);
  } else if (request.map.kind == IndexMap::Kind::Flip) {
    Index flipped = Index::zero(request.to.item_count());
    flipped.add(axes[request.map.axis], -1);
    flipped.add(request.to_shape[request.map.axis] - 1);
    axes[request.map.axis] = std::move(flipped);
  }
  return axes;
}

void keep_entries(Index& index, const std::vector<int>& kept) {
  for (size_t i = 0; i < kept.size(); ++i) index.item[i] = index.item[kept[i]];
  index.item.resize(kept.size());
}

TransferSide make_side(const Layout& layout, std::vector<Index> axes, std::vector<Bound> bounds) {
  TransferSide side{static_cast<int>(layout.item_count()), {}, std::move(axes), std::move(bounds)};
  for (int item = 0; item < side.item_count; ++item) {
    if (guard_for(side.bounds, item)) side.items.push_back(item);
  }
  for (Index& axis : side.axes) keep_entries(axis, side.items);
  for (Bound& bound : side.bounds) keep_entries(bound.index, side.items);
  return side;
}

void flatten(TransferSide& side, const Shape& shape) {
  side.axes = {row_major_number(side.axes, shape, side.items.size())};
}

// Excess along any axis but the first longer than 1 runs into the next row's numbers.
bool excess_aliases(const Layout& layout, const Shape& shape) {
  Shape covered = layout.shape();
  int64_t rows = 1;
  for (size_t axis = 0; axis < shape.size(); rows *= shape[axis++]) {
    if (rows > 1 && covered[axis] > shape[axis]) return true;
  }
  return false;
}

// One number for each tuple of indices that either side can produce.
std::pair<Index, Index> make_keys(const Transfer& transfer) {
  const auto& [source, target] = std::tie(transfer.source, transfer.target);
  Shape spans;
  for (size_t axis = 0; axis < source.axes.size(); ++axis) {
    spans.push_back(std::max(source.axes[axis].max(), target.axes[axis].max()) -
                    std::min(source.axes[axis].min(), target.axes[axis].min()) + 1);
  }
  return {row_major_number(source.axes, spans, source.items.size()),
          row_major_number(target.axes, spans, target.items.size())};
}

enum class Warps : uint8_t { Some, All };

// For each item, the lanes in which it is within the bounds.
std::vector<uint32_t> lanes_within(const TransferSide& side, Warps warps, int block_threads) {
  std::vector<uint32_t> masks(side.items.size(), ~0U >> std::max(kWarpSize - block_threads, 0));
  for (const Bound& bound : side.bounds) {
    WarpSplit split = split_at_warp(bound.index.thread, block_threads).value();
    PerLane<int64_t> by_lane = split.lane.in_first_warp();
    int64_t low = bound.low - (warps == Warps::All ? split.warp.min() : split.warp.max());
    int64_t high = bound.high - (warps == Warps::All ? split.warp.max() : split.warp.min());
    for (size_t i = 0; i < masks.size(); ++i) {
      for (int lane = 0; lane < kWarpSize; ++lane) {
        int64_t value = by_lane[lane] + bound.index.item[i];
        if (value < low || value >= high) masks[i] &= ~(1U << lane);
      }
    }
  }
  return masks;
}

struct Holder {
  int64_t key;
  LaneSlot slot;
};

std::vector<Holder> sorted_holders(const Transfer& transfer, const Index& key) {
  std::vector<uint32_t> usable = lanes_within(transfer.source, Warps::All, transfer.block_threads);
  PerLane<int64_t> by_lane = key.thread.in_first_warp();
  std::vector<Holder> holders;
  for (int lane = 0; lane < kWarpSize; ++lane) {
    for (size_t i = 0; i < usable.size(); ++i) {
      if ((usable[i] >> lane & 1) == 0) continue;
      holders.push_back({by_lane[lane] + key.item[i], {lane, transfer.source.items[i]}});
    }
  }
  std::ranges::sort(holders, {}, &Holder::key);
  return holders;
}

// Among copies, the one whose number differs least: the lane itself, if it has one.
LaneSlot nearest_holder(const std::vector<Holder>& holders, int64_t key, int lane) {
  LaneSlot nearest;
  auto holder = std::ranges::lower_bound(holders, key, {}, &Holder::key);
  for (; holder != holders.end() && holder->key == key; ++holder) {
    if (!nearest.exists() || (holder->slot.lane ^ lane) < (nearest.lane ^ lane)) {
      nearest = holder->slot;
    }
  }
  return nearest;
}

}  // namespace

std::vector<Bound> slice_bounds(const ExchangeRequest& request) {
  std::vector<Bound> bounds;
  if (request.map.kind != IndexMap::Kind::Slice) return bounds;
  for (int axis = 0; axis < request.to.rank(); ++axis) {
    int64_t origin = request.map.origin[axis];
    int64_t extent = request.from_shape[axis];
    if (origin >= 0 && origin + request.to_shape[axis] <= extent) continue;
    bounds.push_back({Index::along(request.to, axis), -origin, extent - origin});
  }
  return bounds;
}

Transfer make_transfer(const ExchangeRequest& request) {
  std::vector<Bound> wanted = bounds_of(request.to, request.to_shape);
  for (Bound& bound : slice_bounds(request)) wanted.push_back(std::move(bound));
  Transfer transfer{make_side(request.from, coordinates(request.from),
                              bounds_of(request.from, request.from_shape)),
                    make_side(request.to, mapped_coordinates(request), std::move(wanted)),
                    request.from_shape,
                    ThreadSum::copy_number(request.from, request.block_threads),
                    request.element_bytes,
                    request.block_threads};
  bool reshapes = request.map.kind == IndexMap::Kind::Reshape;
  if (reshapes) {
    flatten(transfer.source, request.from_shape);
    flatten(transfer.target, request.to_shape);
    transfer.extents = {element_count(request.from_shape)};
  }
  if (!reshapes || !excess_aliases(request.from, request.from_shape)) {
    transfer.source.bounds.clear();
  }
  return transfer;
}

std::optional<std::vector<int>> find_renaming(const Transfer& transfer) {
  std::vector<int> sources(transfer.target.item_count, -1);
  if (transfer.target.items.empty()) return sources;
  if (!transfer.source.bounds.empty()) return std::nullopt;
  auto [have, want] = make_keys(transfer);
  if (have.thread != want.thread) return std::nullopt;
  std::unordered_map<int64_t, int> item_with_key;
  for (size_t i = 0; i < have.item.size(); ++i) {
    item_with_key.emplace(have.item[i], transfer.source.items[i]);
  }
  for (size_t i = 0; i < want.item.size(); ++i) {
    auto found = item_with_key.find(want.item[i]);
    if (found == item_with_key.end()) return std::nullopt;
    sources[transfer.target.items[i]] = found->second;
  }
  return sources;
}

std::optional<Transfer> within_warp(const Transfer& transfer) {
  auto split = [&](const ThreadSum& sum) { return split_at_warp(sum, transfer.block_threads); };
  std::optional<WarpSplit> copy = split(transfer.source_copy);
  if (!copy) return std::nullopt;
  Transfer local = transfer;
  local.source_copy = copy->lane;
  for (size_t axis = 0; axis < transfer.extents.size(); ++axis) {
    std::optional<WarpSplit> source = split(transfer.source.axes[axis].thread);
    std::optional<WarpSplit> target = split(transfer.target.axes[axis].thread);
    if (!source || !target || source->warp != target->warp) return std::nullopt;
    local.source.axes[axis].thread = source->lane;
    local.target.axes[axis].thread = target->lane;
  }
  auto splits = [&](const Bound& bound) { return split(bound.index.thread).has_value(); };
  if (!std::ranges::all_of(local.source.bounds, splits)) return std::nullopt;
  if (!std::ranges::all_of(local.target.bounds, splits)) return std::nullopt;
  return local;
}

std::optional<LaneNeeds> find_lane_needs(const Transfer& transfer) {
  auto [have, want] = make_keys(transfer);
  std::vector<Holder> holders = sorted_holders(transfer, have);
  std::vector<uint32_t> wanted = lanes_within(transfer.target, Warps::Some, transfer.block_threads);
  PerLane<int64_t> by_lane = want.thread.in_first_warp();
  LaneNeeds needs(transfer.target.item_count);
  for (size_t i = 0; i < wanted.size(); ++i) {
    for (int lane = 0; lane < kWarpSize; ++lane) {
      if ((wanted[i] >> lane & 1) == 0) continue;
      LaneSlot slot = nearest_holder(holders, by_lane[lane] + want.item[i], lane);
      if (!slot.exists()) return std::nullopt;
      needs[transfer.target.items[i]][lane] = slot;
    }
  }
  return needs;
}

}  // namespace tile
