#include "compiler/gradient/rules/cancelling.h"

#include <algorithm>

#include "compiler/analysis/host_values.h"
#include "compiler/gradient/rules/derivatives.h"
#include "compiler/gradient/rules/responses.h"

namespace tile::gradient {

bool cancels(const Region& region, Position first, const Values& names) {
  Responses responses(Responses::Of::Derivatives, host_can_compute);
  responses.set_level(names[0], names[0]);
  for (auto op = std::list<Op>::const_iterator(first); op != region.ops.end(); ++op) {
    responses.follow(*op);
    for (const Value* result : op->results) {
      if (std::ranges::count(names, result) > 0) responses.set_level(result, names[0]);
    }
  }
  return !responses.shows() && std::ranges::all_of(region.yields, [&](const Value* value) {
    return responses.of(value).kind == Response::Kind::None;
  });
}

void detach_cancelling(Kernel& kernel) {
  rewrite(kernel.body, [&](Region& region, Position op) {
    const auto kind = op->kind == OpKind::Reduce ? combining_op(*op) : std::nullopt;
    if ((kind != ScalarOp::Min && kind != ScalarOp::Max) || !is_float(op->result()->type.element) ||
        !cancels(region, std::next(op), op->results))
      return;
    Value*& tile = source_of(*op);
    tile = Builder(kernel, region, op).value(OpKind::Detach, {tile}, tile->type);
  });
}

}  // namespace tile::gradient
