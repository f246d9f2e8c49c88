#include "compiler/schedule/layouts/plan_movement.h"

#include <algorithm>
#include <bit>

#include "compiler/ir/query.h"
#include "compiler/ir/scheduled.h"
#include "compiler/schedule/layouts/share_indexed_tiles.h"
#include "compiler/schedule/memory/allocate_shared.h"
#include "compiler/schedule/passes.h"

namespace tile {
namespace {

using namespace ir;

constexpr int64_t kLeastBudget = 2 << 10;

int64_t warp_count(int threads) { return (threads + kWarpSize - 1) / kWarpSize; }

int64_t exchange_budget(ScheduledKernel& kernel, const Target& target) {
  return std::clamp(unallocated_shared_bytes(kernel, target) - kLeastBudget, kLeastBudget,
                    target.heuristics().exchange_bytes);
}

IndexMap index_map(const Op& op) {
  if (op.kind == OpKind::Exchange) return {};
  if (op.kind == OpKind::Reshape) return {IndexMap::Kind::Reshape};
  if (op.kind == OpKind::Flip) return {IndexMap::Kind::Flip, {}, axis_of(op)};
  IndexMap map{IndexMap::Kind::Slice};
  for (const Value* origin : origin_of(op)) {
    map.origin.push_back(constant_int(origin).value());
  }
  return map;
}

// An Extract is a slice of one element, of which every thread has a copy.
ExchangeRequest exchange_request(const Op& op, int threads) {
  const Value& from = *source_of(op);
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

void attach(Op& op, auto route, int64_t bytes, bool within_warp) {
  Plan& plan = edit_plan(op) = {{}, std::move(route)};
  if (bytes > 0) plan.scratch = {.bytes = bytes, .scope = within_warp ? Scope::Warp : Scope::Block};
}

void attach_exchange(Op& op, int threads, int64_t budget, const Target& target) {
  ExchangeRequest request = exchange_request(op, threads);
  request.shared_budget = budget;

  request.use_shuffles = target.heuristics().exchanges_by_shuffles;
  ExchangePlan plan = plan_exchange(request);
  const auto* shared = std::get_if<SharedPlan>(&plan.route);
  int64_t bytes = shared ? shared->bytes : 0;
  bool within_warp = shared && shared->within_warp;
  attach(op, std::move(plan), bytes, within_warp);
}

void attach_rows(Op& op, int threads) {
  const Value& from = *source_of(op);
  const Value& to = *op.result();
  int element_bytes = byte_size(from.type.element);
  RowPlan plan = plan_rows(*from.layout, from.type.shape, *to.layout, to.type.shape, axis_of(op),
                           element_bytes, threads);
  // A scatter also keeps an i32 for each element: which position wins it.
  int64_t bytes = plan.elements * (element_bytes + (op.kind == OpKind::Scatter ? 4 : 0));
  bool within_warp = plan.within_warp;
  attach(op, std::move(plan), bytes * (within_warp ? warp_count(threads) : 1), within_warp);
}

bool is_safe_on_garbage(const Region& function) {
  bool safe = true;
  walk(function, [&](const Op& op) { safe = safe && !is_loop(op) && !is_access(op); });
  return safe;
}

void attach_scan(Op& op, int threads) {
  const Value& tile = *source_of(op);
  ScanPlan plan{plan_scan(*tile.layout, tile.type.shape, axis_of(op), threads),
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
  attach(op, std::move(plan), bytes, false);
}

}  // namespace

void plan_movement(ScheduledKernel& kernel, const PassContext& context) {
  share_indexed_tiles(kernel);
  const int64_t budget = exchange_budget(kernel, context.target);
  walk(kernel.body, [&](Op& op) {
    switch (op.kind) {
      case OpKind::Exchange:
      case OpKind::Reshape:
      case OpKind::Slice:
      case OpKind::Flip:
      case OpKind::Extract:
        return attach_exchange(op, kernel.threads, budget, context.target);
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
