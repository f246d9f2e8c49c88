#include "compiler/transform/specialize.h"
#include <algorithm>
#include "compiler/ir/query.h"
#include "compiler/ir/rewrite.h"

namespace tile {
namespace {

using namespace ir;

// `N == 1` for an even N, by which a reshaped tensor finds its stride.
bool is_ruled_out(const Op& op, const Assumptions& assumptions) {
  if (op.kind != OpKind::Compute || op.get<ScalarOp>() != ScalarOp::Eq ||
      assumptions.size_multiples.empty() || !is_defined_by(op.operands[0], OpKind::Size))
    return false;
  const auto other = constant_int(op.operands[1]);
  return other &&
         *other % assumptions.size_multiples[size_number_of(*op.operands[0]->definition)] != 0;
}

}  // namespace

void specialize(Kernel& kernel, const Assumptions& assumptions) {
  remove_ops(kernel.body,
             [](const Op& op) { return op.kind == OpKind::Require || op.kind == OpKind::Extents; });
  if (assumptions.parameters.empty()) return;
  walk(kernel.body, [&](Op& op) {
    if (is_ruled_out(op, assumptions)) {
      op.kind = OpKind::Constant;
      op.operands.clear();
      op.attribute = Scalar::from_bool(false);
    }
    if (op.kind != OpKind::Stride) return;
    const Buffer& buffer = kernel.buffers[buffer_of(op)];
    const Assumptions::Tensor& facts = assumptions.parameters[buffer.parameter];
    if (facts.strides_as >= 0) {
      const auto twin = std::ranges::find(kernel.buffers, facts.strides_as, &Buffer::parameter);
      op.attribute = Axes{static_cast<int>(twin - kernel.buffers.begin()), axis_of(op)};
    }
    const int bytes = facts.unit_axis == axis_of(op) ? byte_size(buffer.element)
                                                     : facts.short_stride(axis_of(op));
    if (bytes == 0) return;
    op.kind = OpKind::Constant;
    op.attribute = Scalar::from_int(ScalarType::I64, bytes);
  });
}

}  // namespace tile
