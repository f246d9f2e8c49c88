#include "compiler/lower/matrix/matrix_ops.h"

namespace tile::lower {

using llvm::Value;

Value* swizzled(Builder& builder, const SharedTile& tile, Value* row, Value* byte) {
  Value* width = builder.getInt32(tile.panel_width());
  Value* panel =
      builder.CreateMul(builder.CreateUDiv(byte, width), builder.getInt32(tile.panel_bytes()));
  Value* within = builder.CreateAdd(builder.CreateMul(row, width), builder.CreateURem(byte, width));
  Value* twist = builder.CreateAnd(builder.CreateLShr(within, 3), tile.swizzle_mask());
  return builder.CreateAdd(panel, builder.CreateXor(within, twist));
}

Value* at_its_use(Emitter& emitter, Value* place) {
  int products = 0;
  ir::walk(emitter.kernel().body,
           [&](const ir::Op& op) { products += ir::starts_product(op) ? 1 : 0; });
  return products > 2 ? emitter.device().opaque(place) : place;
}

StageAddresses::StageAddresses(Emitter& emitter, const SharedTile& tile, Value* start,
                               Layout layout, int inner_axis, int element_bytes)
    : builder_(emitter.builder()),
      tile_(tile),
      start_(start),
      layout_(std::move(layout)),
      inner_axis_(inner_axis),
      element_bytes_(element_bytes),
      row_(emitter.thread_coordinate(layout_, 1 - inner_axis)),
      byte_(builder_.CreateMul(emitter.thread_coordinate(layout_, inner_axis),
                               builder_.getInt32(element_bytes))),
      first_(at_its_use(emitter, swizzled(builder_, tile, row_, byte_))) {
  for (int64_t thread = 0; thread < layout_.thread_count(); ++thread)
    thread_bits_ |= layout_.coordinate(thread, 0)[inner_axis] * element_bytes % tile.panel_width();
}

void StageAddresses::flip(Value* bits) { first_ = builder_.CreateXor(first_, bits); }

Value* StageAddresses::of_item(int64_t item) {
  const Shape offset = layout_.coordinate(0, item);
  return moved(offset[1 - inner_axis_], offset[inner_axis_] * element_bytes_);
}

// Whole patterns of rows and whole panels add a constant, and a move that carries nothing only
// flips bits. So a few registers serve all the items.
Value* StageAddresses::moved(int64_t rows, int64_t bytes) {
  const int64_t odd_rows = rows % SharedTile::kRowsOfPattern;
  const int64_t odd_bytes = bytes % tile_.panel_width();
  Value* own =
      odd_rows == 0 && (odd_bytes & thread_bits_) == 0
          ? builder_.CreateXor(first_, odd_bytes)
          : swizzled(builder_, tile_, builder_.CreateAdd(row_, builder_.getInt32(odd_rows)),
                     builder_.CreateAdd(byte_, builder_.getInt32(odd_bytes)));
  return builder_.CreateAdd(
      builder_.CreateAdd(start_, own),
      builder_.getInt32(tile_.unswizzled(rows - odd_rows, bytes - odd_bytes)));
}

}  // namespace tile::lower
