// A failed `assert` does not stop its thread. So a loop that waits for what the failed code should
// have done, or that asserts a timeout, would never end: it leaves once any assert has failed.
#include "compiler/transform/end_polling.h"
#include "compiler/ir/builder.h"
#include "compiler/ir/query.h"

namespace tile {

using namespace ir;

void end_polling(Kernel& kernel) {
  if (!contains(kernel.body, OpKind::Assert)) return;
  walk(kernel.body, [&](Op& loop) {
    if (loop.kind != OpKind::Loop || !contains(loop.regions[0], OpKind::Atomic)) return;
    Region& body = loop.regions[0];
    Builder out(kernel, body, loop.span);
    Value* failed = out.value(OpKind::Failed, {}, {ScalarType::Bool});
    failed->definition->per_thread = loop.per_thread;
    failed->level = loop.per_thread ? Level::Thread : Level::Block;
    LoopOp(loop).continues() =
        out(ScalarOp::Select, {failed, out.boolean(false), LoopOp(loop).continues()});
    LoopOp(loop).continues()->level = failed->level;
  });
}

}  // namespace tile
