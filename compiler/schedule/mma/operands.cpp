#include "compiler/schedule/mma/operands.h"

#include <algorithm>

#include "compiler/ir/scheduled.h"
#include "compiler/transform/tile_parts.h"

namespace tile {

using namespace ir;

std::vector<Cursor> find_products(Region& region) {
  std::vector<Cursor> products;
  rewrite(region, [&](Region& owner, Position op) {
    if (op->kind == OpKind::Matmul) products.push_back({&owner, op});
  });
  return products;
}

bool has_many_products(const Region& region) {
  return std::ranges::count_if(region.ops, starts_product) > 2;
}

Op* source_load(const Value* matrix) {
  while (is_defined_by(matrix, OpKind::Permute)) matrix = matrix->definition->operands[0];
  if (is_defined_by(matrix, OpKind::Reshape) && !matrix->layout &&
      source_of(*matrix->definition)->type.shape.back() == matrix->type.shape.back())
    matrix = source_of(*matrix->definition);
  return is_defined_by(matrix, OpKind::Load) ? matrix->definition : nullptr;
}

Op* splittable_load(const Value* matrix) {
  Op* op = matrix->definition;
  if (op == nullptr || matrix->layout) return nullptr;
  if (op->kind == OpKind::Load)
    return std::ranges::any_of(op->get<Access>().axes, &AccessAxis::gathered) ? nullptr : op;
  const bool converts = op->kind == OpKind::Compute && op->get<ScalarOp>() == ScalarOp::Convert;
  return converts || op->kind == OpKind::Permute ? splittable_load(op->operands[0]) : nullptr;
}

Value* load_part(const Builder& out, Value* matrix, int axis, Value* offset, int64_t length) {
  return TileParts(out.kernel(), offset, length, TileParts::Overhang::None,
                   [](const Op&, bool) { return true; })
      .take(matrix, axis, out.region(), out.region().ops.end());
}

}  // namespace tile
