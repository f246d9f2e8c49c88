#include "compiler/analysis/combiners.h"

#include <algorithm>

#include "compiler/ir/query.h"

namespace tile {

using namespace ir;

std::optional<ScalarOp> simple_combiner(const Op& combination) {
  const Region& region = combination.regions[0];
  if (region.yields.size() != 1 || !is_defined_by(region.yields[0], OpKind::Compute)) return {};
  const Op& op = *region.yields[0]->definition;
  if (!std::ranges::is_permutation(op.operands, region.arguments)) return {};
  return op.get<ScalarOp>();
}

std::optional<Scalar> identity_of(const Op& combination) {
  const auto op = simple_combiner(combination);
  if (!op) return {};
  const ScalarType type = combination.result()->type.element;
  switch (*op) {
    case ScalarOp::Add:
      return Scalar::from_double(type, -0.0);
    case ScalarOp::Mul:
      return Scalar::from_int(type, 1);
    case ScalarOp::Min:
      return Scalar::highest(type);
    case ScalarOp::Max:
      return Scalar::lowest(type);
    case ScalarOp::And:
      return Scalar::from_int(type, -1);
    case ScalarOp::Or:
    case ScalarOp::Xor:
      return Scalar{type, 0};
    default:
      return {};
  }
}

}  // namespace tile
