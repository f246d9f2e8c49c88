// A GPU numbers the points of `threads(H, W)` in one row.
//
//   %i = tid [0]                %point = tid [2]
//   %j = tid [1]                %i = tid [0] %point / %w
//                               %j = tid [1] %point % %w
#include <algorithm>

#include "compiler/ir/builder.h"
#include "compiler/schedule/passes.h"

namespace tile {

using namespace ir;
using enum ScalarOp;

void unravel_points(ScheduledKernel& kernel, const PassContext& /*context*/) {
  const auto grid = std::ranges::find(kernel.body.ops, OpKind::Grid, &Op::kind);
  const int rank = static_cast<int>(grid->operands.size());
  if (kernel.has_blocks || rank == 1) return;
  const Builder out = Builder::after(kernel, kernel.body, grid);
  Values indices(rank, out.tid(rank));
  for (int axis = rank - 1; axis > 0; --axis) {
    // Nothing runs unless it is positive. With that said, the divisions need no signs.
    Value* extent = out(Max, {grid->operands[axis], out.integer(kernel.index_type, 1)});
    indices[axis - 1] = out(Div, {indices[axis], extent});
    indices[axis] = out(Rem, {indices[axis], extent});
  }
  walk(kernel.body, [&](Op& op) {
    if (op.kind == OpKind::Tid && axis_of(op) < rank) op.operands = {indices[axis_of(op)]};
  });
}

}  // namespace tile
