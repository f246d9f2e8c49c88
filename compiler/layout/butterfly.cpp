#include "compiler/layout/butterfly.h"

#include <algorithm>
#include <set>

namespace tile {
namespace {

bool is_permutation(const LaneNeeds& needs) {
  std::set<std::pair<int, int>> wanted;
  for (const PerLane<LaneSlot>& slots : needs) {
    for (LaneSlot slot : slots) {
      if (!slot.exists() || !wanted.emplace(slot.lane, slot.item).second) return false;
    }
  }
  return true;
}

bool must_cross(LaneSlot slot, int lane, int bit) { return ((slot.lane ^ lane) & bit) != 0; }

std::optional<std::vector<Trade>> trades_across(const LaneNeeds& needs, int bit) {
  PerLane<std::vector<int>> leaving;
  for (const PerLane<LaneSlot>& slots : needs) {
    for (int lane = 0; lane < kWarpSize; ++lane) {
      if (must_cross(slots[lane], lane, bit)) leaving[slots[lane].lane].push_back(slots[lane].item);
    }
  }
  for (int lane = 0; lane < kWarpSize; ++lane) {
    std::ranges::sort(leaving[lane]);
    if (leaving[lane] != leaving[lane & bit]) return std::nullopt;
  }
  if (leaving[0].size() != leaving[bit].size()) return std::nullopt;
  std::vector<Trade> trades;
  trades.reserve(leaving[0].size());
  for (size_t i = 0; i < leaving[0].size(); ++i)
    trades.push_back({bit, leaving[0][i], leaving[bit][i]});
  return trades;
}

LaneSlot after_crossing(LaneSlot slot, const std::vector<Trade>& trades) {
  int bit = trades.front().bit;
  bool from_low = (slot.lane & bit) == 0;
  auto trade =
      std::ranges::find(trades, slot.item, from_low ? &Trade::low_item : &Trade::high_item);
  return {slot.lane ^ bit, from_low ? trade->high_item : trade->low_item};
}

}  // namespace

std::optional<Butterfly> plan_butterfly(LaneNeeds needs) {
  if (!is_permutation(needs)) return std::nullopt;
  std::vector<Trade> all;
  for (int bit = 1; bit < kWarpSize; bit *= 2) {
    std::optional<std::vector<Trade>> trades = trades_across(needs, bit);
    if (!trades) return std::nullopt;
    for (PerLane<LaneSlot>& slots : needs) {
      for (int lane = 0; lane < kWarpSize; ++lane) {
        if (must_cross(slots[lane], lane, bit)) slots[lane] = after_crossing(slots[lane], *trades);
      }
    }
    all.insert(all.end(), trades->begin(), trades->end());
  }
  return Butterfly{std::move(all), std::move(needs)};
}

}  // namespace tile
