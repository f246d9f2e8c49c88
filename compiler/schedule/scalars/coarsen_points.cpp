// A thread that loads a few words and stores one spends its life waiting for memory, and a
// multiprocessor cannot hold enough such threads to keep memory busy. So each takes several points,
// a block's width apart, and starts all of their loads before its first store:
//
//   %v = load x[%i]          %v = load x[%i];  %w = load x[%i + 256]
//   store y[%i] %v           store y[%i] %v;   store y[%i + 256] %w
//
// Those past the end repeat the last point, which needs no branch. That is harmless, since the
// kernel reads nothing that it writes.
#include <algorithm>

#include "compiler/ir/builder.h"
#include "compiler/ir/op_table.h"
#include "compiler/schedule/passes.h"
#include "compiler/transform/regrid.h"

namespace tile {
namespace {

using namespace ir;
using enum ScalarOp;

bool can_repeat(const Op& op) {
  if (op.kind == OpKind::Load) return plan_of<AccessPlan>(op).invariant;
  if (op.kind == OpKind::If) return op.results.empty() || !has_effects(op);
  return has_trait(op, kLaunchInput) || is_declaration(op) || op.kind == OpKind::Tid ||
         op.kind == OpKind::Compute || op.kind == OpKind::Store;
}

int points_for(const ScheduledKernel& kernel, const Heuristics& heuristics) {
  bool repeats = true;
  int64_t values = 0;
  int64_t stored_bytes = 0;
  walk(kernel.body, [&](const Op& op) {
    repeats &= can_repeat(op);
    if (op.kind == OpKind::Load || op.kind == OpKind::Compute) values += std::ssize(op.results);
    if (op.kind != OpKind::Store) return;
    for (const Value* value : AccessOp(op).data()) stored_bytes += byte_size(value->type.element);
  });
  if (!repeats || !contains(kernel.body, OpKind::Load)) return 1;
  int points = heuristics.most_points_of_thread;
  while (points > 1 && (points * values > heuristics.most_values_of_coarse_thread ||
                        points * stored_bytes > kWidestAccess))
    points /= 2;
  return points;
}

// The thread's points, in order.
Values points_of_thread(const Builder& out, const Values& extents, int count) {
  const auto number = [&](int64_t value) { return out.integer(ScalarType::U32, value); };
  Value* all = number(1);
  for (Value* extent : extents) all = out(Mul, {all, out.convert(extent, ScalarType::U32)});
  Value* last = out(Sub, {all, number(1)});
  Value* thread = out.convert(out.tid(static_cast<int>(extents.size())), ScalarType::U32);
  Value* lane = out(And, {thread, number(kPointsPerGpuBlock - 1)});
  Value* first = out(Add, {out(Mul, {out(Sub, {thread, lane}), number(count)}), lane});
  Values points;
  for (int64_t i = 0; i < count; ++i) {
    Value* point = out(Min, {out(Add, {first, number(i * kPointsPerGpuBlock)}), last});
    points.push_back(out.convert(point, ScalarType::I32));
  }
  return points;
}

// Copies the ops that depend on the point, and every store, since a point's stores keep their
// order.
Region copy_for(ScheduledKernel& kernel, const Region& work, Value* point) {
  const int rank = static_cast<int>(grid_of(kernel).operands.size());
  Region copy;
  const Builder out(kernel, copy);
  ValueMap map;
  for (const Op& op : work.ops) {
    bool varies = op.kind == OpKind::Tid || op.kind == OpKind::Store;
    for_each_use(op, [&](const Value* value) { varies |= map.contains(value); });
    for (const Region& region : op.regions)
      varies |= contains(region, OpKind::Tid) || contains(region, OpKind::Store);
    if (varies) out.copy(op, map);
  }
  walk(copy, [&](Op& op) {
    if (op.kind == OpKind::Tid && (rank == 1 || axis_of(op) == rank)) op.operands = {point};
  });
  return copy;
}

}  // namespace

void coarsen_points(ScheduledKernel& kernel, const PassContext& context) {
  if (kernel.has_blocks || kernel.index_type != ScalarType::I32 || context.target.check) return;
  const int count = points_for(kernel, context.heuristics());
  if (count == 1) return;
  const auto grid = std::ranges::find(kernel.body.ops, OpKind::Grid, &Op::kind);
  Region work;
  work.ops.splice(work.ops.end(), kernel.body.ops, std::next(grid), kernel.body.ops.end());
  const Builder out(kernel, kernel.body, grid->span);
  Values points = points_of_thread(out, grid->operands, count);
  std::list<Op> others;
  for (Value* point : std::span(points).subspan(1))
    others.splice(others.end(), copy_for(kernel, work, point).ops);
  walk(work, [&](Op& op) {
    const int rank = static_cast<int>(grid->operands.size());
    if (op.kind == OpKind::Tid && (rank == 1 || axis_of(op) == rank)) op.operands = {points[0]};
  });
  work.ops.splice(work.ops.end(), others);
  work.ops.sort([](const Op& a, const Op& b) { return !has_effects(a) && has_effects(b); });
  out.splice(work.ops);
  kernel.points_of_thread = count;
  kernel.remarks.push_back({grid->span, FastPath::Coarsened, {}, -1, {count}});
}

}  // namespace tile
