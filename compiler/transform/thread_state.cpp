#include "compiler/transform/thread_state.h"

namespace tile {

using namespace ir;

Value* thread_state(Kernel& kernel, Region& region, Value* initial,
                    const std::function<bool(const Op&)>& changes,
                    const std::function<Value*(const Builder&, const Op&, Value*)>& step) {
  Value* state = initial;
  for (auto op = region.ops.begin(); op != region.ops.end(); ++op) {
    if (changes(*op)) state = step(Builder::after(kernel, region, op), *op, state);
    bool holds_change = false;
    for (const Region& inner : op->regions)
      walk(inner, [&](const Op& each) { holds_change |= changes(each); });
    if (!holds_change) continue;
    Value* entry = is_loop(*op) ? add_carried(kernel, *op, state) : state;
    if (!is_loop(*op)) add_result(kernel, expect_kind(*op, OpKind::If), state->type);
    for (Region& inner : op->regions)
      inner.yields.push_back(thread_state(kernel, inner, entry, changes, step));
    state = op->results.back();
  }
  return state;
}

}  // namespace tile
