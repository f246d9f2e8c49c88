#include "compiler/explain/lane_addresses.h"

#include <algorithm>

#include "compiler/ir/query.h"

namespace tile {
namespace {

using namespace ir;

constexpr int kDeepestArithmetic = 6;

// A position in one lane, with all that the warp shares taken as 0.
std::optional<Scalar> position_in(const Kernel& kernel, const Value* value, int lane, int depth) {
  const ScalarType type = value->type.element;
  if (const auto constant = constant_of(value)) return constant;
  if (value->type.is_tile()) return std::nullopt;
  if (value->level < (kernel.has_blocks ? Level::Thread : Level::Block)) return Scalar{type, 0};
  if (is_defined_by(value, OpKind::ThreadIndex)) return Scalar::from_int(type, lane);
  if (is_defined_by(value, OpKind::Tid)) {
    const bool is_last = axis_of(*value->definition) + 1 == std::ssize(grid_of(kernel).operands);
    return Scalar::from_int(type, is_last ? lane : 0);
  }
  if (depth == 0 || !is_defined_by(value, OpKind::Compute)) return std::nullopt;
  const ScalarOp op = value->definition->get<ScalarOp>();
  std::vector<Scalar> operands;
  for (const Value* operand : value->definition->operands) {
    const auto known = position_in(kernel, operand, lane, depth - 1);
    // An unknown term only shifts the warp's addresses, but an unknown factor spreads them.
    const bool unknown_factor = op != ScalarOp::Add && op != ScalarOp::Sub &&
                                !constant_of(operand) &&
                                operand->level < (kernel.has_blocks ? Level::Thread : Level::Block);
    if (!known || unknown_factor) return std::nullopt;
    operands.push_back(*known);
  }
  return evaluate(op, type, operands);
}

std::optional<int64_t> offset_along(const Kernel& kernel, const Op& op, size_t axis, int lane) {
  const AccessAxis& along = op.get<Access>().axes[axis];
  if (along.tile_axis >= 0 && !along.gathered)
    return AccessOp(op).value()->layout->coordinate(lane, 0)[along.tile_axis];
  const auto first = position_in(kernel, AccessOp(op).position(axis), 0, kDeepestArithmetic);
  const auto own = position_in(kernel, AccessOp(op).position(axis), lane, kDeepestArithmetic);
  if (!first || !own) return std::nullopt;
  return static_cast<int32_t>(own->bits - first->bits);
}

}  // namespace

std::optional<PerLane<int64_t>> lane_addresses(const Kernel& kernel, const Op& access) {
  PerLane<int64_t> addresses{};
  for (size_t axis = 0; axis < access.get<Access>().axes.size(); ++axis) {
    const auto stride = constant_int(AccessOp(access).stride(axis));
    for (int lane = 1; lane < std::min(kernel.threads, kWarpSize); ++lane) {
      const auto offset = offset_along(kernel, access, axis, lane);
      if (!offset || (*offset != 0 && !stride)) return std::nullopt;
      addresses[lane] += *offset * stride.value_or(0);
    }
  }
  return addresses;
}

}  // namespace tile
