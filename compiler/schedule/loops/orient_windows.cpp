// A window whose columns are contiguous is moved as its transpose, whose rows are.
#include <numeric>

#include "compiler/ir/builder.h"
#include "compiler/schedule/loops/storage.h"
#include "compiler/schedule/passes.h"

namespace tile {

using namespace ir;

void orient_windows(ScheduledKernel& kernel, const PassContext& /*context*/) {
  rewrite(kernel.body, [&](Region& region, Position op) {
    if ((op->kind != OpKind::Load && op->kind != OpKind::Store) || !involves_tiles(*op)) return;
    const AccessOp access(*op);
    Type type = access.value()->type;
    const int unit = plan_of<AccessPlan>(*op).unit_axis;
    const int last = row_axis(type.shape);
    if (unit < 0 || unit == last) return;
    Axes order(type.shape.size());
    std::iota(order.begin(), order.end(), 0);
    std::swap(order[unit], order[last]);
    std::swap(type.shape[unit], type.shape[last]);
    edit_plan<AccessPlan>(*op).unit_axis = last;

    const Builder before(kernel, region, op);
    for (size_t i = 0; i < access.axes().size(); ++i) {
      AccessAxis& axis = access.axes()[i];
      if (axis.tile_axis >= 0) axis.tile_axis = order[axis.tile_axis];
      if (axis.gathered) access.position(i) = before.permute(access.position(i), order);
    }
    if (op->kind == OpKind::Store) {
      access.written() = before.permute(access.written(), order);
      return;
    }
    const Builder after = Builder::after(kernel, region, op);
    after.intercept(op->results[0], type, [&](Value* tile) { return after.permute(tile, order); });
  });
}

}  // namespace tile
