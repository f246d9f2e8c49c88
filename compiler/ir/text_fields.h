// The named fields in the IR's text, as in `<width = 4, invariant>`. The printer and the parser
// share these lists. Each unpacks its whole struct, so a new member does not compile until it is
// named here.
#pragma once

#include <array>

#include "compiler/ir/ir.h"

namespace tile::ir {

// In the order of each enumeration.
constexpr auto names(AtomicOp) {
  return std::array{"add", "min", "max", "and", "or", "xor", "exchange", "cas", "load", "store"};
}
constexpr auto names(MemoryOrder) { return std::array{"relaxed", "acquire", "release", "acq_rel"}; }
constexpr auto names(AtomicScope) { return std::array{"device", "system"}; }
constexpr auto names(Scope) { return std::array{"none", "warp", "block", "cluster"}; }
constexpr auto names(MatrixUnit) { return std::array{"none", "warp", "warpgroup"}; }
constexpr auto names(Feed) { return std::array{"threads", "async_copy", "bulk", "outgoing"}; }
constexpr auto names(Piece::Kind) {
  return std::array{"text", "scalar", "array", "tile", "shared"};
}

template <class Enum>
concept Named = requires(Enum value) { names(value); };

// Each takes `field(name, member)`, and `field.buffer(name, member)` for a buffer's number. What
// is not named has syntax of its own.

template <class Field>
void fields(Field& field, AccessAxis& axis) {
  auto& [tile_axis, gathered, bounded, proven, has_aligned_stride] = axis;
  field("proven", proven);
  field("aligned_stride", has_aligned_stride);
}

template <class Field>
void fields(Field& field, Access& access) {
  auto& [buffer, axes, atomic, order, starts_aligned, plan, in_order, scope] = access;
  auto& [unit_axis, width, whole_groups, invariant, ahead, why_narrow] = plan;
  field("order", order);
  field("scope", scope);
  field("in_order", in_order);
  field("starts_aligned", starts_aligned);
  field("unit_axis", unit_axis);
  field("width", width);
  field("whole_groups", whole_groups);
  field("invariant", invariant);
  field("ahead", ahead);
  field("why_narrow", why_narrow);
}

template <class Field>
void fields(Field& field, Reduction& reduction) {
  auto& [axes, commutative, ranged_axis, across_cluster] = reduction;
  field("commutative", commutative);
  field("ranged_axis", ranged_axis);
  field("across_cluster", across_cluster);
}

template <class Field>
void fields(Field& field, Sync& sync) {
  auto& [scope, reason] = sync;
  field("scope", scope);
  field("reason", reason);
}

template <class Field>
void fields(Field& field, Product& product) {
  auto& [tf32, unit, element, b_element, depth, unit_rows, unit_columns, a, b, overlapped] =
      product;
  field("tf32", tf32);
  field("unit", unit);
  field("element", element);
  field("b_element", b_element);
  field("depth", depth);
  field("unit_rows", unit_rows);
  field("unit_columns", unit_columns);
  field.buffer("a", a.buffer);
  field("a_depth_is_inner", a.depth_is_inner);
  field.buffer("b", b.buffer);
  field("b_depth_is_inner", b.depth_is_inner);
  field("overlapped", overlapped);
}

template <class Field>
void fields(Field& field, Piece& piece) {
  auto& [kind, text, type, shape] = piece;
  field("kind", kind);
  field("text", text);
  field("type", type);
  field("shape", shape);
}

template <class Field>
void fields(Field& field, Scratch& scratch) {
  auto& [bytes, offset, scope] = scratch;
  field("scratch_bytes", bytes);
  field("scratch_offset", offset);
  field("scratch_scope", scope);
}

template <class Field>
void fields(Field& field, Staging& staging) {
  auto& [feed, tile, tensor, slots, read_by_warps, multicast, barriers] = staging;
  field("feed", feed);
  field("rows", tile.rows);
  field("row_bytes", tile.row_bytes);
  field.buffer("tensor", tensor);
  field("slots", slots);
  field("read_by_warps", read_by_warps);
  field("multicast", multicast);
  field("barriers", barriers);
}

template <class Field>
void fields(Field& field, Buffer& buffer) {
  auto& [name, element, parameter, shape, span, offset, staging, is_scratch, is_filled] = buffer;
  if (parameter < 0) field("name", name);
  field("offset", offset);
  field("scratch", is_scratch);
  field("filled", is_filled);
}

// An op's own, and its attribute's.
template <class Field>
void fields(Field& field, Op& op) {
  field("per_thread", op.per_thread);
  std::visit(
      [&](auto& attribute) {
        if constexpr (requires { fields(field, attribute); }) fields(field, attribute);
      },
      op.attribute);
  fields(field, op.scratch);
}

template <class Field>
void fields(Field& field, Kernel& kernel) {
  auto& [name, span, index_type, parameters, sizes, buffers, has_blocks, threads, cluster,
         fastest_axis, registers, shared_bytes, hints, in_place, persistent, remarks, is_pipeline,
         launched, adjoint, body, values] = kernel;
  auto& [stages, hinted_cluster, occupancy, crowding] = hints;
  field("index", index_type);
  field("blocks", has_blocks);
  field("threads", threads);
  field("cluster", cluster);
  field("fastest_axis", fastest_axis);
  field("registers", registers);
  field("shared", shared_bytes);
  field("persistent", persistent);
  field("hint_stages", stages);
  field("hint_cluster", hinted_cluster);
  field("hint_occupancy", occupancy);
  field("crowding", crowding);
  field("in_place", in_place);
}

}  // namespace tile::ir
