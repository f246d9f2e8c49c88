#include "compiler/passes/matrix/staging.h"

#include <algorithm>

#include "compiler/ir/op_table.h"
#include "compiler/ir/query.h"
#include "compiler/passes/tile_parts.h"
#include "runtime/abi/tensor_map.h"

namespace tile {
namespace {

using namespace ir;

// A kernel's parameters have room for 4 KB, and each tensor map takes 128 bytes.
constexpr int kMostTensorMaps = 16;

bool host_can_compute(const Value* value, int& budget) {
  if (value->definition == nullptr || --budget < 0) return false;
  switch (value->definition->kind) {
    case OpKind::Constant:
    case OpKind::Argument:
    case OpKind::Size:
    case OpKind::Stride:
      return true;
    case OpKind::Compute:
      return std::ranges::all_of(value->definition->operands, [&](const Value* operand) {
        return host_can_compute(operand, budget);
      });
    default:
      return false;
  }
}

bool host_can_compute(const Value* value) {
  int budget = 256;
  return host_can_compute(value, budget);
}

bool is_plain_scalar_op(const Op& op) {
  if (op.kind == OpKind::If || is_loop(op)) return true;
  if (involves_tiles(op) || op.per_thread) return false;
  return has_trait(op, kLaunchInput) || op.kind == OpKind::Tid || op.kind == OpKind::Compute ||
         (op.kind == OpKind::Load && op.get<Access>().plan.invariant);
}

}  // namespace

bool is_zero_tile(const Value* tile) {
  if (!is_defined_by(tile, OpKind::Splat)) return false;
  const auto value = constant_of(tile->definition->operands[0]);
  return value && value->bits == 0;
}

Op* window_behind(const Value* matrix) {
  while (is_defined_by(matrix, OpKind::Permute)) matrix = matrix->definition->operands[0];
  return is_defined_by(matrix, OpKind::Load) ? matrix->definition : nullptr;
}

Op* divisible_window_behind(const Value* matrix) {
  Op* op = matrix->definition;
  if (op == nullptr || matrix->layout) return nullptr;
  if (op->kind == OpKind::Load)
    return std::ranges::any_of(op->get<Access>().axes, &AccessAxis::gathered) ? nullptr : op;
  const bool converts = op->kind == OpKind::Compute && op->get<ScalarOp>() == ScalarOp::Convert;
  return converts || op->kind == OpKind::Permute ? divisible_window_behind(op->operands[0])
                                                 : nullptr;
}

Value* load_part(Kernel& kernel, Region& region, Value* matrix, int axis, Value* offset,
                 int64_t length) {
  return TileParts(kernel, offset, length, TileParts::Overhang::None,
                   [](const Op&, bool) { return true; })
      .take(matrix, axis, region, region.ops.end());
}

int add_staging(Kernel& kernel, Span span, const Staging& staging) {
  kernel.buffers.push_back(
      {.name = "matmul's operand", .element = ScalarType::U8, .span = span, .staging = staging});
  set_slots(kernel.buffers.back(), staging.slots);
  return static_cast<int>(kernel.buffers.size()) - 1;
}

void set_slots(Buffer& buffer, int slots) {
  buffer.staging->slots = slots;
  buffer.shape = {slots, buffer.staging->tile.bytes()};
}

const Staging& staging_of(const Kernel& kernel, const Op& op) {
  return *kernel.buffers[op.get<int>()].staging;
}

bool has_tensor_map(const Buffer& buffer) {
  return buffer.staging && buffer.staging->feed >= Feed::Bulk;
}

bool has_feed(const Kernel& kernel, Feed feed) {
  return std::ranges::any_of(kernel.buffers, [&](const Buffer& buffer) {
    return buffer.staging && buffer.staging->feed == feed;
  });
}

std::string why_not_in_pieces(const Kernel& kernel, const Op& access) {
  const auto& window = access.get<Access>();
  if (kernel.buffers[window.buffer].is_shared()) return "it is in shared memory already";
  if (std::ranges::any_of(window.axes, &AccessAxis::gathered)) return "its positions are a tile";
  if (std::ranges::any_of(
          window.axes, [](const AccessAxis& axis) { return axis.tile_axis >= 0 && !axis.bounded; }))
    return "its view has no bounds";
  if (!window.plan.why_narrow.empty()) return window.plan.why_narrow;
  const Type& type = accessed_value(access)->type;
  if (type.shape[window.plan.unit_axis] * byte_size(type.element) % SharedTile::kNarrowestPanel !=
      0)
    return "its rows are no multiple of 32 bytes";
  return "";
}

std::string why_not_in_bulk(const Kernel& kernel, const Op& access, const PassContext& context) {
  const auto& window = access.get<Access>();
  if (kernel.index_type != ScalarType::I32) return "the copy engine takes 32-bit positions";
  const auto& assumed = context.assumptions.parameters;
  if (assumed.empty() || !assumed[kernel.buffers[window.buffer].parameter].forward)
    return "the copy engine takes only positive strides";
  if (std::ranges::count(window.axes, true, &AccessAxis::bounded) > TensorMap::kMostAxes)
    return "the view has more than five axes";
  if (std::ranges::count_if(kernel.buffers, has_tensor_map) >= kMostTensorMaps)
    return "the kernel has too many such windows";
  for (size_t i = 0; i < window.axes.size(); ++i) {
    const AccessAxis& axis = window.axes[i];
    if (!host_can_compute(stride_of(access, i)) ||
        !host_can_compute(axis.bounded ? extent_of(access, i) : position_of(access, i)))
      return "the bounds of its view are not known at launch";
    // A picked position makes up for an odd stride in an address, but not in a tensor map.
    const bool is_unit = axis.tile_axis == window.plan.unit_axis;
    if (axis.bounded && !is_unit && !axis.has_aligned_stride)
      return "a stride is not known to be a multiple of 16 bytes";
  }
  return "";
}

Values make_box(Builder& builder, const Op& access) {
  const auto& window = access.get<Access>();
  Values box{builder.integer(ScalarType::I64, 0)};
  const auto add_axes = [&](int tile_axis) {
    for (size_t i = 0; i < window.axes.size(); ++i) {
      if (window.axes[i].tile_axis != tile_axis) continue;
      if (window.axes[i].bounded) {
        box.insert(box.end(), {position_of(access, i), extent_of(access, i), stride_of(access, i)});
        continue;
      }
      Value* position = builder.convert(position_of(access, i), ScalarType::I64);
      box[0] = builder.compute(
          ScalarOp::Add,
          {box[0], builder.compute(ScalarOp::Mul, {position, stride_of(access, i)})});
    }
  };
  add_axes(window.plan.unit_axis);
  add_axes(1 - window.plan.unit_axis);
  add_axes(-1);
  return box;
}

std::vector<BoxAxis> axes_of_box(const Op& op) {
  std::vector<BoxAxis> axes;
  for (size_t i = 1; i + 2 < op.operands.size(); i += 3)
    axes.push_back({op.operands[i], op.operands[i + 1], op.operands[i + 2]});
  return axes;
}

int64_t element_bytes_of(const Op& op) { return *constant_int(axes_of_box(op)[0].stride); }

int64_t rows_of_copy(const Staging& staging) {
  const SharedTile& tile = staging.tile;
  const auto shares_out = [&](int64_t rows) {
    return !staging.multicast || tile.rows / rows * tile.panels() % 2 == 0;
  };
  for (int64_t rows = std::min<int64_t>(tile.rows, TensorMap::kLongestBox);
       rows > SharedTile::kRowsOfPattern; rows -= SharedTile::kRowsOfPattern) {
    if (tile.rows % rows == 0 && shares_out(rows)) return rows;
  }
  return SharedTile::kRowsOfPattern;
}

bool can_run_ahead(const Kernel& kernel, const Op& op) {
  Liveness needed(kernel.body);
  needed.keep(op);
  bool plain = true;
  walk(kernel.body, [&](const Op& other) {
    plain &= &other == &op || !needed.is_live(other) || is_plain_scalar_op(other);
  });
  return plain;
}

Kernel producer_of(const Kernel& kernel) {
  Kernel producer = clone(kernel);
  keep_only(producer, [&](const Op& op) {
    return op.kind == OpKind::Grid ||
           (op.kind == OpKind::Fetch && staging_of(kernel, op).feed == Feed::Bulk);
  });
  return producer;
}

}  // namespace tile
