// An index has 32 bits and an address 64, so LLVM cannot see that x[i + 1] lies one stride past
// x[i]: the sum might wrap. But then the element is outside, and its address is never used.
//
//   load x[%i + 1 of %n by %s]    becomes    load x[%i by %s, %i + 1 of %n by 0, 1 by %s]
#include "compiler/analysis/affine.h"
#include "compiler/analysis/ranges.h"
#include "compiler/ir/builder.h"
#include "compiler/schedule/passes.h"

namespace tile {
namespace {

using namespace ir;

struct Shifted {
  Value* base;
  int64_t distance;
};

// A sum that wraps upwards is negative. One that wraps downwards could be inside.
Shifted as_shifted(Value* position, const Ranges& ranges) {
  const bool adds = is_computed_by(position, ScalarOp::Add);
  if (!adds && !is_computed_by(position, ScalarOp::Sub)) return {position, 0};
  const Values& operands = position->definition->operands;
  const int64_t distance = small_constant(operands[1]).value_or(0) * (adds ? 1 : -1);
  if (distance == 0 || ranges.of(operands[0]).low + std::min<int64_t>(distance, 0) < INT32_MIN)
    return {position, 0};
  return {operands[0], distance};
}

void share_address(Op& op, const Builder& out, const Ranges& ranges) {
  const AccessOp access(op);
  const size_t rank = access.axes().size();
  const auto append = [&](AccessAxis axis, const Values& operands) {
    op.operands.insert(op.operands.begin() + 3 * std::ssize(access.axes()), operands.begin(),
                       operands.end());
    access.axes().push_back(axis);
  };
  for (size_t axis = 0; axis < rank; ++axis) {
    Value* position = access.position(axis);
    const auto [base, distance] = as_shifted(position, ranges);
    if (distance == 0 || !access.axes()[axis].bounded) continue;
    if (!plan_of<AccessPlan>(op).is_proven(axis))
      append({}, {position, access.extent(axis), out.integer(ScalarType::I64, 0)});
    append({.bounded = false},
           {out.integer(ScalarType::I32, distance), access.extent(axis), access.stride(axis)});
    access.position(axis) = base;
    access.axes()[axis].bounded = false;
  }
}

}  // namespace

void share_addresses(ScheduledKernel& kernel, const PassContext& context) {
  if (context.target.check || kernel.index_type != ScalarType::I32) return;
  const Nesting nesting(kernel.body);
  const Ranges ranges(kernel, nesting);
  rewrite(kernel.body, [&](Region& region, Position op) {
    if (is_access(*op) && !involves_tiles(*op) && !kernel.buffers[buffer_of(*op)].is_shared())
      share_address(*op, Builder(kernel, region, op), ranges);
  });
}

}  // namespace tile
