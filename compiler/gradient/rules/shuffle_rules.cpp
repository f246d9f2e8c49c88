#include "compiler/gradient/rules/shuffle_rules.h"

#include "compiler/analysis/uniformity.h"
#include "compiler/arch/arch.h"
#include "compiler/ir/builder.h"

namespace tile::gradient {
namespace {

using namespace ir;
using enum ScalarOp;

// Each lane adds up the gradients of those that read from it.
Value* gradient_of_source(Builder& out, Value* lane, Value* gradient) {
  const auto shuffle = [&](Value* value, Value* from) {
    return out.value(OpKind::Shuffle, {value, from}, value->type);
  };
  Value* own = out(And, {out.thread_index(), out.integer(ScalarType::I32, kWarpSize - 1)});
  Value* source = shuffle(own, lane);
  Value* term = out.widen(gradient);
  const auto add_reader = [&](const Values& state) {
    Value* reader = state[0];
    Value* exists = out(Eq, {shuffle(own, reader), reader});
    Value* has_read = out(And, {exists, out(Eq, {shuffle(source, reader), own})});
    return Values{out(Add, {state[1], out.where(has_read, shuffle(term, reader))})};
  };
  return out.repeat(out.integer(ScalarType::I32, kWarpSize), {out.zero(term->type)}, add_reader)
      .result();
}

// Gives whether it has added any.
bool add_rules(Kernel& kernel, Region& region, bool varies) {
  bool has_added = false;
  for (auto op = region.ops.begin(); op != region.ops.end(); ++op) {
    if (op->kind == OpKind::If || is_loop(*op)) {
      for (Region& inner : op->regions)
        has_added |= add_rules(kernel, inner, varies || has_varying_control(*op));
    }
    if (!varies || op->kind != OpKind::Shuffle || !is_float(op->result()->type.element)) continue;
    const Type type = op->result()->type;
    Builder out = Builder::after(kernel, region, op);
    out.intercept(op->results[0], type, [&](Value* moved) {
      Op& detach = out.add(OpKind::Detach, {moved, source_of(*op)}, {type});
      out.fill(detach.regions.emplace_back(), {wide(type)}, [&](const Values& gradients) {
        return Values{gradient_of_source(out, op->operands[1], gradients[0])};
      });
      return detach.result();
    });
    has_added = true;
  }
  return has_added;
}

}  // namespace

void add_shuffle_rules(Kernel& kernel) {
  if (!contains(kernel.body, OpKind::Shuffle)) return;
  analyze_uniformity(kernel);
  if (add_rules(kernel, kernel.body, false)) analyze_uniformity(kernel);
}

}  // namespace tile::gradient
