#include "compiler/ir/query.h"
#include "compiler/passes/passes.h"

namespace tile {
namespace {

using namespace ir;

void drop_host_checks(Region& region) {
  region.ops.remove_if(
      [](const Op& op) { return op.kind == OpKind::Require || op.kind == OpKind::Extents; });
  for (Op& op : region.ops) {
    for (Region& inner : op.regions) drop_host_checks(inner);
  }
}

// `N == 1` for an even N, by which a reshaped tensor finds its stride.
bool is_ruled_out(const Op& op, const Assumptions& assumptions) {
  if (op.kind != OpKind::Compute || op.get<ScalarOp>() != ScalarOp::Eq ||
      assumptions.size_multiples.empty() || !is_defined_by(op.operands[0], OpKind::Size))
    return false;
  const auto other = constant_int(op.operands[1]);
  return other && *other % assumptions.size_multiples[op.operands[0]->definition->get<int>()] != 0;
}

}  // namespace

void specialize(Kernel& kernel, const PassContext& context) {
  drop_host_checks(kernel.body);
  if (context.assumptions.parameters.empty()) return;
  walk(kernel.body, [&](Op& op) {
    if (is_ruled_out(op, context.assumptions)) {
      op.kind = OpKind::Constant;
      op.operands.clear();
      op.attribute = Scalar::from_bool(false);
    }
    if (op.kind != OpKind::Stride) return;
    const Buffer& buffer = kernel.buffers[op.get<Axes>()[0]];
    if (context.assumptions.parameters[buffer.parameter].unit_axis != op.get<Axes>()[1]) return;
    op.kind = OpKind::Constant;
    op.attribute = Scalar::from_int(ScalarType::I64, byte_size(buffer.element));
  });
}

}  // namespace tile
