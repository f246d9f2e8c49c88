#include "compiler/gradient/replay/checkpoints.h"

namespace tile::gradient {

using enum ScalarOp;

Segments::Segments(const Builder& out, Value* total, Value* iterations, int level, int levels)
    : length(out.number_like(total, 1)), count(iterations) {
  if (level == 0) return;
  const auto number = [&](int value) { return out.number_like(total, value); };
  Value* bits = out(
      Sub, {number(8 * byte_size(total->type.element)), out(Clz, {out(Max, {total, number(0)})})});
  length = out(Shl, {number(1), out(Div, {out(Mul, {bits, number(level)}), number(levels)})});
  count = out.where(out(Gt, {iterations, number(0)}),
                    out(Add, {out(Div, {out(Sub, {iterations, number(1)}), length}), number(1)}));
}

Value* Segments::before(const Builder& out, Value* turn) const {
  return out(Mul, {out(Sub, {out(Sub, {count, out.number_like(count, 1)}), turn}), length});
}

}  // namespace tile::gradient
