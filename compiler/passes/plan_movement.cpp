#include "compiler/passes/plan_movement.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>

#include "compiler/ir/query.h"
#include "compiler/passes/movement_plan.h"
#include "compiler/passes/stage_tiles.h"

namespace tile {
namespace {

using namespace ir;

// A 32 KB tile with its padding. More would leave room for few blocks on a multiprocessor.
constexpr int64_t kUsualBudget = 40 << 10;
constexpr int64_t kLeastBudget = 2 << 10;
constexpr int64_t kCpuBudget = 1 << 20;

int64_t warp_count(int threads) { return (threads + kWarpSize - 1) / kWarpSize; }

int64_t exchange_budget(const Kernel& kernel, const Target& target) {
  if (target.arch == nullptr) return kCpuBudget;
  const int64_t left = target.arch->shared_bytes - bytes_of_shared_buffers(kernel);
  return std::clamp(left - kLeastBudget, kLeastBudget, kUsualBudget);
}

IndexMap index_map(const Op& op) {
  if (op.kind == OpKind::Exchange) return {};
  if (op.kind == OpKind::Reshape) return {IndexMap::Kind::Reshape};
  if (op.kind == OpKind::Flip) return {IndexMap::Kind::Flip, {}, op.get<int>()};
  IndexMap map{IndexMap::Kind::Slice};
  for (const Value* origin : std::span(op.operands).last(op.operands[0]->type.rank())) {
    map.origin.push_back(constant_int(origin).value());
  }
  return map;
}

// An Extract is a slice of one element, of which every thread has a copy.
ExchangeRequest exchange_request(const Op& op, int threads) {
  const Value& from = *op.operands[0];
  const Value& to = *op.result();
  Shape to_shape = to.type.is_tile() ? to.type.shape : Shape(from.type.rank(), 1);
  return {.from = *from.layout,
          .from_shape = from.type.shape,
          .to = to.type.is_tile() ? *to.layout : Layout::items(to_shape),
          .to_shape = to_shape,
          .map = index_map(op),
          .element_bytes = byte_size(from.type.element),
          .block_threads = threads};
}

void attach(Op& op, MovementPlan plan, int64_t bytes, bool within_warp) {
  op.plan = std::make_shared<const MovementPlan>(std::move(plan));
  op.scratch = {};
  if (bytes > 0) op.scratch = {.bytes = bytes, .scope = within_warp ? Scope::Warp : Scope::Block};
}

void attach_exchange(Op& op, const Kernel& kernel, const Target& target) {
  ExchangeRequest request = exchange_request(op, kernel.threads);
  request.shared_budget = exchange_budget(kernel, target);
  // On a CPU every shuffle switches between the threads, which a barrier does only once.
  request.use_shuffles = target.arch != nullptr;
  ExchangePlan plan = plan_exchange(request);
  const auto* shared = std::get_if<SharedPlan>(&plan.route);
  int64_t bytes = shared ? shared->bytes : 0;
  bool within_warp = shared && shared->within_warp;
  attach(op, {std::move(plan)}, bytes, within_warp);
}

void attach_rows(Op& op, int threads) {
  const Value& from = *op.operands[0];
  const Value& to = *op.result();
  int element_bytes = byte_size(from.type.element);
  RowPlan plan = plan_rows(*from.layout, from.type.shape, *to.layout, to.type.shape, op.get<int>(),
                           element_bytes, threads);
  // A scatter also keeps an i32 for each element: which position wins it.
  int64_t bytes = plan.elements * (element_bytes + (op.kind == OpKind::Scatter ? 4 : 0));
  bool within_warp = plan.within_warp;
  attach(op, {std::move(plan)}, bytes * (within_warp ? warp_count(threads) : 1), within_warp);
}

bool is_safe_on_garbage(const Region& function) {
  bool safe = true;
  walk(function, [&](const Op& op) { safe = safe && !is_loop(op) && !is_access(op); });
  return safe;
}

void attach_scan(Op& op, int threads) {
  const Value& tile = *op.operands[0];
  ScanPlan plan{plan_scan(*tile.layout, tile.type.shape, op.get<int>(), threads),
                !is_safe_on_garbage(op.regions[0])};
  for (const Value* operand : op.operands) plan.types.push_back(operand->type.element);
  if (plan.guarded && tile.layout->shape() != tile.type.shape)
    plan.types.push_back(ScalarType::Bool);
  int64_t bytes = 0;
  for (const ScanLevel& level : plan.levels) {
    std::vector<int64_t>& offsets = plan.offsets.emplace_back();
    for (ScalarType type : plan.types) {
      offsets.push_back(bytes);
      bytes +=
          (level.slots() * byte_size(type) + kWidestAccess - 1) / kWidestAccess * kWidestAccess;
    }
  }
  attach(op, {std::move(plan)}, bytes, false);
}

std::string describe_route(const Op& op, const ExchangePlan& plan) {
  const auto* lanes = std::get_if<LanePlan>(&plan.route);
  return op.kind != OpKind::Exchange && lanes && lanes->steps.empty() ? "" : describe(plan);
}

std::string describe_route(const Op& op, const RowPlan& plan) {
  size_t stores = plan.source.stores(byte_size(op.result()->type.element)).size();
  return fmt::format(
      "shared memory{}: {} bytes, stores: {}, {}indexed loads: {}; their bank "
      "conflicts depend on the indices",
      plan.within_warp ? " within each warp" : "", op.scratch.bytes, stores,
      op.kind == OpKind::Scatter ? fmt::format("atomics: {}, ", plan.source.own_place.item.size())
                                 : "",
      plan.target.own_place.item.size());
}

std::string describe_route(const Op& /*op*/, const ScanPlan& plan) {
  constexpr std::array kRoutes = {"items in registers", "lanes by shuffles",
                                  "totals through shared memory"};
  std::vector<std::string> levels;
  for (const ScanLevel& level : plan.levels) {
    levels.push_back(fmt::format("{} {}", level.size, kRoutes[static_cast<size_t>(level.kind)]));
  }
  return fmt::format("{}", fmt::join(levels, ", then "));
}

}  // namespace

void plan_movement(Kernel& kernel, const Target& target) {
  stage_tiles(kernel);
  walk(kernel.body, [&](Op& op) {
    switch (op.kind) {
      case OpKind::Exchange:
      case OpKind::Reshape:
      case OpKind::Slice:
      case OpKind::Flip:
      case OpKind::Extract:
        return attach_exchange(op, kernel, target);
      case OpKind::Gather:
      case OpKind::Scatter:
        return attach_rows(op, kernel.threads);
      case OpKind::Scan:
        return attach_scan(op, kernel.threads);
      default:
        return;
    }
  });
}

std::string describe_movement(const Op& op) {
  if (!op.plan) return "";
  return std::visit([&](const auto& plan) { return describe_route(op, plan); }, op.plan->route);
}

int64_t estimate_scan(const Layout& layout, const Shape& shape, int axis, int element_bytes,
                      int block_threads) {
  constexpr int64_t kBarrierClocks = 2;
  int64_t words = (element_bytes + 3) / 4;
  int64_t clocks = 0;
  for (const ScanLevel& level : plan_scan(layout, shape, axis, block_threads)) {
    if (level.kind == ScanLevel::Kind::Lanes) {
      clocks += level.totals * words * (std::bit_width(static_cast<uint64_t>(level.size - 1)) + 1);
    } else if (level.kind == ScanLevel::Kind::Shared) {
      clocks += level.totals * words * (level.size + 1) + kBarrierClocks;
    }
  }
  return clocks * warp_count(block_threads);
}

}  // namespace tile
