#include "compiler/transform/write_sum.h"

#include "compiler/analysis/program_order.h"

namespace tile {

using namespace ir;

Value* write_sum(const Builder& out, const Nesting& nesting, const Affine& sum,
                 const std::function<Value*(const Value*)>& now) {
  const ScalarType index = out.kernel().index_type;
  Value* total = out.integer(index, sum.constant);
  for (const Value* term : keys_in_order(nesting, sum.terms)) {
    Value* factor = out.integer(index, sum.terms.at(term));
    total =
        out(ScalarOp::Add, {out(ScalarOp::Mul, {out.convert(now(term), index), factor}), total});
  }
  return total;
}

}  // namespace tile
