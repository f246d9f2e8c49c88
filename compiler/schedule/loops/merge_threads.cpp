// A layout never changes a value, so a block that hides its threads can be one thread.
#include "compiler/ir/rewrite.h"
#include "compiler/schedule/passes.h"

namespace tile {

using namespace ir;

void merge_threads(ScheduledKernel& kernel, const PassContext& /*context*/) {
  kernel.threads = 1;
  for (Value& value : *kernel.values) value.layout.reset();
  ValueMap unmoved;
  walk(kernel.body, [&](const Op& op) {
    if (op.kind == OpKind::Exchange) unmoved[op.result()] = lookup(unmoved, source_of(op));
  });
  replace_uses(kernel.body, unmoved);
  remove_ops(kernel.body, [](const Op& op) { return op.kind == OpKind::Exchange; });
}

}  // namespace tile
