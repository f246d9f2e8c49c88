#include "compiler/layout/exchange_plan.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "compiler/layout/costs.h"
#include "compiler/layout/rounding.h"
#include "compiler/layout/transfer.h"

namespace tile {
namespace {

using Route = std::variant<LanePlan, SharedPlan>;

// A reshape that only relabels either side is a plain exchange, whose axes stay apart.
ExchangeRequest simplified(ExchangeRequest request) {
  if (request.map.kind != IndexMap::Kind::Reshape) return request;
  if (auto from = reshape_tile(request.from, request.from_shape, request.to_shape)) {
    request.from = *from;
    request.from_shape = request.to_shape;
    request.map = {};
  } else if (auto to = reshape_tile(request.to, request.to_shape, request.from_shape)) {
    request.to = *to;
    request.to_shape = request.from_shape;
    request.map = {};
  }
  return request;
}

int64_t cost_of(const SharedPlan& plan) {
  int64_t addressing = std::ssize(plan.store_base.terms()) + std::ssize(plan.load_base.terms());
  return plan.wavefronts * kWavefrontCost +
         (plan.store_count() + plan.load_count() + addressing) * kInstructionCost +
         std::ssize(plan.rounds) * kBarrierCost;
}

// At a select for each element on either side of its shuffle, shuffles still beat shared memory.
// Lanes that choose among more items than this take too many to be worth planning.
bool few_choices(const LaneNeeds& needs) {
  constexpr int kMostChoices = 8;
  return std::ranges::all_of(needs, [](const PerLane<LaneSlot>& slots) {
    PerLane<int> items;
    std::ranges::transform(slots, items.begin(), &LaneSlot::item);
    std::ranges::sort(items);
    return std::unique(items.begin(), items.end()) - items.begin() <= kMostChoices;
  });
}

Route choose_route(const ExchangeRequest& request) {
  Transfer transfer = make_transfer(request);
  if (auto sources = find_renaming(transfer)) return LanePlan{.results = std::move(*sources)};

  std::optional<Transfer> local = within_warp(transfer);
  std::optional<LaneNeeds> needs = local ? find_lane_needs(*local) : std::nullopt;
  if (!needs) return plan_shared(transfer, false, request.shared_budget);

  SharedPlan shared = plan_shared(*local, true, request.shared_budget);
  if (!few_choices(*needs)) return shared;
  LanePlan lanes = plan_lanes(*needs, transfer.source.item_count, request.element_bytes);
  if (!request.use_shuffles && !lanes.formulas.empty()) return shared;
  return lanes.cost(request.element_bytes) <= cost_of(shared) ? Route(std::move(lanes))
                                                              : Route(std::move(shared));
}

std::string counted(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string describe(const LanePlan& plan) {
  int shuffles = plan.count(LaneStep::Kind::Shuffle);
  std::string selects = counted(plan.count(LaneStep::Kind::Select), "select");
  if (shuffles > 0) return fmt::format("shuffles: {}, {}", counted(shuffles, "shuffle"), selects);
  return plan.steps.empty() ? "registers: no instructions" : "registers: " + selects;
}

std::string describe(const SharedPlan& plan) {
  std::string rounds =
      plan.rounds.size() > 1 ? fmt::format(" in {} rounds", plan.rounds.size()) : "";
  std::string conflicts =
      plan.conflicts == 0
          ? "no bank conflicts"
          : fmt::format("bank conflicts make {} wavefronts of {}", plan.conflicts, plan.wavefronts);
  return fmt::format("shared memory{}: {} bytes{}, {}, {}, {}",
                     plan.within_warp ? " within each warp" : "", plan.bytes, rounds,
                     counted(plan.store_count(), "store"), counted(plan.load_count(), "load"),
                     conflicts);
}

// The thread's share of a number that tells elements apart.
ThreadSum thread_share(const Layout& layout, const Shape& extents) {
  ThreadSum share;
  int64_t stride = 1;
  for (int axis = layout.rank(); axis-- > 0; stride *= extents[axis]) {
    share.add(ThreadSum::along(layout, axis), stride);
  }
  return share;
}

// How many elements travel together, from one thread to one thread.
int64_t common_items(const Layout& from, const Layout& to) {
  int64_t common = 1;
  for (const Digit& a : from.digits()) {
    for (const Digit& b : to.digits()) {
      if (a.owner != Owner::Item || b.owner != Owner::Item || a.axis != b.axis) continue;
      int64_t low = std::lcm(a.weight, b.weight);
      int64_t high = std::gcd(a.weight * a.size, b.weight * b.size);
      if (high % low == 0) common *= high / low;
    }
  }
  return common;
}

}  // namespace

ExchangePlan plan_exchange(const ExchangeRequest& request) {
  ExchangePlan plan{choose_route(simplified(request)), {}};
  std::vector<Bound> bounds = slice_bounds(request);
  for (int64_t item = 0; item < request.to.item_count(); ++item) {
    plan.from_source.push_back(guard_for(bounds, item));
  }
  return plan;
}

std::string describe(const ExchangePlan& plan) {
  return std::visit([](const auto& route) { return describe(route); }, plan.route);
}

int64_t estimate_exchange(const Layout& from, const Layout& to, const Shape& shape,
                          int element_bytes, int block_threads) {
  constexpr int kBlockBarrierClocks = 16;
  if (from == to) return 0;
  Shape extents = shape;
  for (const Shape& covered : {from.shape(), to.shape()}) {
    std::ranges::transform(extents, covered, extents.begin(), std::ranges::max);
  }
  ThreadSum have = thread_share(from, extents);
  ThreadSum want = thread_share(to, extents);
  if (have == want) return 0;

  auto words = [&](int64_t items) { return ceil_div(items * element_bytes, 4); };
  int64_t common = common_items(from, to);
  int64_t loads = to.item_count() / common * words(common);
  int64_t through_shared = words(from.item_count()) + loads;
  int64_t warps = ceil_div(block_threads, kWarpSize);
  std::optional<WarpSplit> source = split_at_warp(have, block_threads);
  std::optional<WarpSplit> target = split_at_warp(want, block_threads);
  if (!source || !target || source->warp != target->warp) {
    return warps * (through_shared + 2) + kBlockBarrierClocks;
  }
  return warps * (from.item_count() <= 2 * common ? loads : through_shared + 1);
}

}  // namespace tile
