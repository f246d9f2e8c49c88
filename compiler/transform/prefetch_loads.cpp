#include "compiler/transform/prefetch_loads.h"

#include <algorithm>

#include "compiler/ir/op_table.h"
#include "compiler/transform/combine_atomics.h"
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

// Such a load can run for the iteration after the last too, since it tests its bounds.
bool follows_from_index(const IterationSlice& iteration, const Op& loop, const Op& load) {
  const BackwardSlice& slice = iteration.slice();
  return iteration.first_state().size() == 1 && slice.contains(ForOp(loop).index()) &&
         std::ranges::all_of(ForOp(loop).body().ops, [&](const Op& op) {
           return &op == &load || op.kind == OpKind::Compute || !slice.contains(op);
         });
}

void prefetch_loads(Kernel& kernel, Position loop, const Aliasing& aliasing) {
  const ForOp view(*loop);
  Region& body = view.body();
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
    const IterationSlice iteration(kernel, *loop, std::array<const Op*, 1>{&*load});
    if (!follows_from_index(iteration, *loop, *load)) continue;
    Value* first = iteration.copy({kernel, kernel.body, loop}, {view.start()}).at(load->result());
    const Builder out(kernel, body, load);
    Value* index = out(ScalarOp::Add, {view.index(), view.step()});
    body.yields.push_back(iteration.copy(out, {index}).at(load->result()));
    replace_op(body, load, {add_carried(kernel, *loop, first)});
    kernel.hints.live_tiles = 1;  // What the loop carries now tells as much.
  }
}

}  // namespace

void hoist_loads(Kernel& kernel, const std::set<int>& buffers) {
  hoist_loads(kernel.body, buffers);
}

void prefetch_loads(Kernel& kernel) {
  const Aliasing aliasing(kernel, {.disjoint = true});
  for (auto op = kernel.body.ops.begin(); op != kernel.body.ops.end(); ++op) {
    if (op->kind == OpKind::For && is_defined_by(ForOp(*op).start(), OpKind::Tid))
      prefetch_loads(kernel, op, aliasing);
  }
}

}  // namespace tile
