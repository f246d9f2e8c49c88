// What a module compiled ahead of time assumes of its arguments.

#include "compiler/ir/query.h"
#include "compiler/targets/generate.h"

namespace tile {
namespace {

// As in a dense row-major tensor. A row of run-time length is taken to fill whole vectors.
Assumptions::Tensor dense_tensor(const ir::Op& extents, ScalarType element) {
  const int rank = static_cast<int>(extents.operands.size());
  Assumptions::Tensor facts{kWidestAccess, rank - 1, std::vector<int>(rank), true};
  uint64_t bytes = byte_size(element);
  for (int axis = rank - 1; axis >= 0; --axis) {
    facts.stride_remainders[axis] = static_cast<int>(bytes % kWidestAccess);
    bytes *= ir::constant_int(extents.operands[axis]).value_or(kWidestAccess);
  }
  return facts;
}

}  // namespace

Variants ahead_of_time_variants(const ir::Kernel& kernel) {
  if (kernel.is_pipeline) {
    Variants variants;
    for (const auto& callee : kernel.launched)
      variants.launched.push_back(ahead_of_time_variants(*callee));
    return variants;
  }
  Assumptions fast{.disjoint = true};
  fast.parameters.resize(kernel.parameters.size());
  bool has_tensors = false;
  for (const ir::Op& op : kernel.body.ops) {
    if (op.kind != ir::OpKind::Extents) continue;
    const ir::Buffer& buffer = kernel.buffers[op.get<int>()];
    fast.parameters[buffer.parameter] = dense_tensor(op, buffer.element);
    has_tensors = true;
  }
  if (!has_tensors) return {.own = {fast}};
  return {.own = {fast, Assumptions{}}};
}

}  // namespace tile
