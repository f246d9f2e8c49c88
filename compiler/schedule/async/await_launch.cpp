// A launch of a pipeline may start up while the one before it ends (programmatic dependent launch),
// and must then wait before it touches memory. Every thread waits, so this kernel's end implies
// that of all before it.
//
// The next launch starts when these blocks have exited. Admitting it sooner, even to prefetch its
// weights, gains nothing on Hopper.
#include "compiler/ir/builder.h"
#include "compiler/schedule/passes.h"

namespace tile {

using namespace ir;

void await_launch(ScheduledKernel& kernel, const PassContext& context) {
  if (!context.earlier.any || !context.target.arch->has(kEarlyLaunch)) return;
  Builder(kernel, kernel.body, kernel.body.ops.begin()).add(OpKind::AwaitLaunch, {}, {});
  // ptxas moves invariant loads freely, even to before the wait.
  walk(kernel.body, [&](Op& op) {
    if (op.kind == OpKind::Load &&
        context.earlier.written.contains(kernel.buffers[buffer_of(op)].parameter))
      edit_plan<AccessPlan>(op).invariant = false;
  });
}

}  // namespace tile
