#include "compiler/transform/prefetch_loads.h"

#include <algorithm>

#include "compiler/ir/op_table.h"
#include "compiler/transform/combine_atomics.h"
#include "compiler/transform/dead_code.h"
#include "compiler/transform/run_ahead.h"

namespace tile {
namespace {

using namespace ir;

constexpr int64_t kMostBytesAhead = 16 * 1024;

bool is_cheap(const Op& op) {
  return has_trait(op, kLaunchInput | kIndex) ||
         (op.kind == OpKind::Compute && !involves_tiles(op) &&
          !is_float(op.result()->type.element));
}

// Moves the op before `to`, with the arithmetic that it needs, unless it needs more than that.
bool move_up(Region& region, Position op, Position to) {
  std::set<const Value*> wanted(op->operands.begin(), op->operands.end());
  std::vector<Position> moving{op};
  for (Position other = op; other != to;) {
    --other;
    if (std::ranges::none_of(other->results, [&](Value* v) { return wanted.contains(v); }))
      continue;
    if (!is_cheap(*other)) return false;
    wanted.insert(other->operands.begin(), other->operands.end());
    moving.insert(moving.begin(), other);
  }
  for (const Position each : moving) region.ops.splice(to, region.ops, each);
  return true;
}

void hoist_loads(Region& region, const std::set<int>& buffers) {
  std::optional<Position> reduction;  // The first since the last loop or product.
  for (auto next = region.ops.begin(); next != region.ops.end();) {
    const Position op = next++;
    for (Region& inner : op->regions) hoist_loads(inner, buffers);
    if (op->kind == OpKind::Reduce && !reduction) reduction = op;
    if (is_loop(*op) || op->kind == OpKind::Matmul) reduction.reset();
    if (reduction && op->kind == OpKind::Load && buffers.contains(buffer_of(*op)) &&
        largest_size(*op) <= kMaxSummedInRegisters)
      move_up(region, op, *reduction);
  }
}

void prefetch_loads(Kernel& kernel, Position loop, const Aliasing& aliasing) {
  Region& body = ForOp(*loop).body();
  const auto reduction = std::ranges::find(body.ops, OpKind::Reduce, &Op::kind);
  if (reduction == body.ops.end() || contains(body, OpKind::Matmul)) return;
  int64_t held = 0;
  for (auto next = body.ops.begin(); next != reduction;) {
    const auto load = next++;
    if (load->kind != OpKind::Load || !involves_tiles(*load) ||
        aliasing.may_change(buffer_of(*load)))
      continue;
    held += largest_size(*load) * byte_size(load->result()->type.element);
    if (held > kMostBytesAhead) return;
    if (load_ahead(kernel, kernel.body, loop, load))
      kernel.hints.live_tiles = 1;  // What the loop carries now tells as much.
  }
}

}  // namespace

bool load_ahead(Kernel& kernel, Region& region, Position loop, Position load) {
  const ForOp view(*loop);
  const IterationSlice iteration(kernel, *loop, std::array<const Op*, 1>{&*load});
  const Nesting nesting(view.body());
  const bool moves = std::ranges::any_of(
      load->operands, [&](const Value* value) { return nesting.contains(value); });
  if (!moves || load->per_thread || !iteration.needs_only_arithmetic()) return false;
  Value* first = iteration.copy({kernel, region, loop}, iteration.first_state()).at(load->result());

  // The next state may be computed further down, so this works it out again.
  Region ahead;
  const Builder out(kernel, ahead, load->span);
  const ValueMap now = iteration.copy(out, iteration.current_state());
  const Values next = iteration.next_state(now, out(ScalarOp::Add, {view.index(), view.step()}));
  view.body().yields.push_back(iteration.copy(out, next).at(load->result()));
  view.body().ops.splice(load, ahead.ops);

  Value* carried = add_carried(kernel, *loop, first);
  carried->layout = loop->results.back()->layout = first->layout;
  replace_op(view.body(), load, {carried});
  return true;
}

void hoist_loads(Kernel& kernel, const std::set<int>& buffers) {
  hoist_loads(kernel.body, buffers);
}

void prefetch_loads(Kernel& kernel) {
  const Aliasing aliasing(kernel, {.disjoint = true});
  for (auto op = kernel.body.ops.begin(); op != kernel.body.ops.end(); ++op) {
    if (op->kind == OpKind::For && is_defined_by(ForOp(*op).start(), OpKind::Tid))
      prefetch_loads(kernel, op, aliasing);
  }
  remove_dead_code(kernel);
}

}  // namespace tile
