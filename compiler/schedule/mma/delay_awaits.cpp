// Between a product's end and the next one's start, a warpgroup's tensor cores idle. Products that
// do not need each other, as the two of a gated unit, are started together:
//
//   %g = mma ...; await_mma [0] %g        %g = mma ...; %u = mma ...
//   %u = mma ...; await_mma [0] %u        await_mma [1] %g; await_mma [0] %u
//
// With more than two products, as in attention's adjoint, each also runs on beside arithmetic and
// copies, until its result is needed.
#include <algorithm>

#include "compiler/ir/rewrite.h"
#include "compiler/schedule/mma/operands.h"
#include "compiler/schedule/passes.h"

namespace tile {
namespace {

using namespace ir;

// None of these touches a stage that is in use, nor waits for another warp to free one.
bool may_run_beside_products(const Op& op) {
  return starts_product(op) || op.kind == OpKind::Acquire || op.kind == OpKind::Prefetch ||
         op.kind == OpKind::Splat || op.kind == OpKind::Compute || op.kind == OpKind::Permute;
}

bool is_beside_many_products(const Op& op) {
  return may_run_beside_products(op) || op.kind == OpKind::Release ||
         op.kind == OpKind::ReadStage || op.kind == OpKind::WriteStage ||
         op.kind == OpKind::TmaStore ||
         (!has_effects(op) && op.kind != OpKind::AwaitMma && !is_loop(op) &&
          std::ranges::none_of(op.regions,
                               [](const Region& r) { return contains(r, OpKind::Mma); }));
}

bool uses(const Op& op, const Value* value) {
  bool found = false;
  for_each_use(op, [&](const Value* used) { found |= used == value; });
  return found;
}

// A stage's last user may be no wgmma, and then no await stands before its release.
bool frees_factor(const Op& op, const Op& product) {
  return op.kind == OpKind::Release && std::ranges::any_of(product.operands, [&](const Value* v) {
           return v->type.stage_of == buffer_of(op);
         });
}

// An await lets as many products run on as have started since its own.
void count_later_products(Position await) {
  int started = 0;
  for (Position op = await; &*op != source_of(*await)->definition; --op)
    started += starts_product(*op) ? 1 : 0;
  await->attribute = started;
}

void delay(ScheduledKernel& kernel, Region& region, Position await, bool among_many) {
  Position end = std::next(await);
  while (end != region.ops.end() && end->kind == OpKind::Release) ++end;
  Position place = end;
  for (Position op = end; op != region.ops.end() && !uses(*op, await->result()) &&
                          !frees_factor(*op, *source_of(*await)->definition) &&
                          (among_many ? is_beside_many_products : may_run_beside_products)(*op);
       ++op) {
    if (among_many || starts_product(*op)) place = std::next(op);
  }
  if (place == end) return;
  region.ops.splice(place, region.ops, await, end);
  count_later_products(await);
  if (await->get<int>() > 0) kernel.remarks.push_back({await->span, FastPath::ConcurrentProducts});
}

// The last first, so that products still end in the order in which they start.
void delay_awaits(ScheduledKernel& kernel, Region& region) {
  std::vector<Position> awaits;
  for (auto op = region.ops.begin(); op != region.ops.end(); ++op) {
    for (Region& inner : op->regions) delay_awaits(kernel, inner);
    if (op->kind == OpKind::AwaitMma && op != region.ops.begin() &&
        &*std::prev(op) == source_of(*op)->definition)
      awaits.insert(awaits.begin(), op);
  }
  for (const Position await : awaits) delay(kernel, region, await, has_many_products(region));
}

}  // namespace

void delay_awaits(ScheduledKernel& kernel, const PassContext& /*context*/) {
  delay_awaits(kernel, kernel.body);
}

}  // namespace tile
