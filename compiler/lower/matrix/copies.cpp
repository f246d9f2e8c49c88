// Lowers the ops that move a tile into or out of a staging buffer.
#include <map>

#include "compiler/ir/query.h"
#include "compiler/layout/rounding.h"
#include "compiler/lower/addresses.h"
#include "compiler/lower/matrix/matrix_ops.h"
#include "compiler/passes/matrix/fragments.h"
#include "compiler/passes/matrix/staging.h"

namespace tile::lower {
namespace {

using llvm::Value;

Value* tensor_map(Emitter& emitter, const ir::Op& op) {
  return emitter.input({.kind = Step::Kind::TensorMap, .index = op.get<int>()});
}

// A tensor map has no empty axis. It has one element there, which the origin then misses.
Items origin_of(Emitter& emitter, const ir::Op& op) {
  constexpr int kBeyondOne = 256;
  Builder& builder = emitter.builder();
  Items origin;
  for (const BoxAxis& axis : axes_of_box(op)) {
    origin.push_back(builder.CreateSelect(
        builder.CreateICmpSGT(emitter.scalar(axis.extent), builder.getInt32(0)),
        emitter.scalar(axis.position), builder.getInt32(kBeyondOne)));
  }
  return origin;
}

int64_t element_bytes_of(const ir::Op& op) { return *ir::constant_int(axes_of_box(op)[0].stride); }

void fetch_in_bulk(Emitter& emitter, const ir::Op& op, const ir::Staging& staging) {
  Builder& builder = emitter.builder();
  const SharedTile& tile = staging.tile;
  const Items origin = origin_of(emitter, op);
  const Slot slot = next_slot_to_fill(emitter, op.get<int>());
  emitter.matrix().arrive_expecting(slot.full, tile.bytes());

  const int64_t rows = rows_of_copy(staging);
  const int64_t copies = tile.panels() * (tile.rows / rows);
  const int sharers = staging.multicast ? emitter.kernel().cluster : 1;
  for (int64_t first = 0; first < copies; first += sharers) {
    Value* copy = builder.getInt32(first);
    if (staging.multicast) copy = builder.CreateAdd(copy, emitter.place().indices.back());
    Value* in_panel = builder.getInt32(tile.rows / rows);
    const auto times = [&](Value* count, int64_t each) {
      return builder.CreateMul(count, builder.getInt32(each));
    };
    Items at = origin;
    at[0] = builder.CreateAdd(at[0], times(builder.CreateUDiv(copy, in_panel),
                                           tile.panel_width() / element_bytes_of(op)));
    at[1] = builder.CreateAdd(at[1], times(builder.CreateURem(copy, in_panel), rows));
    emitter.matrix().fetch_box(
        builder.CreateAdd(slot.place, times(copy, rows * tile.panel_width())),
        tensor_map(emitter, op), at, slot.full, staging.multicast);
  }
}

// Neighbouring threads take neighbouring pieces of a row. The layout's elements are pieces.
void fetch_in_pieces(Emitter& emitter, const ir::Op& op, const ir::Staging& staging) {
  Builder& builder = emitter.builder();
  const Shape shape{staging.tile.rows, staging.tile.row_bytes / SharedTile::kPieceBytes};
  const int64_t across = std::gcd(shape[1], emitter.block_threads());
  const int64_t down = emitter.block_threads() / across;
  const Layout layout = Layout::items({ceil_div(shape[0], down), shape[1] / across}) *
                        Layout::threads({down, across});
  StagedPlaces places(emitter, staging.tile, next_slot_to_fill(emitter, op.get<int>()).place,
                      layout, 1, SharedTile::kPieceBytes);

  const std::vector<BoxAxis> axes = axes_of_box(op);
  llvm::Type* index_type = emitter.type_of(emitter.kernel().index_type);
  const auto index = [&](int64_t value) { return llvm::ConstantInt::get(index_type, value); };
  const int64_t element = element_bytes_of(op);
  const int64_t piece = SharedTile::kPieceBytes / element;
  Items first;
  for (const BoxAxis& axis : axes) first.push_back(emitter.scalar(axis.position));
  const auto own = [&](int axis) {
    return builder.CreateZExt(emitter.thread_coordinate(layout, axis), index_type);
  };
  first[0] = builder.CreateAdd(first[0], builder.CreateMul(own(1), index(piece)));
  first[1] = builder.CreateAdd(first[1], own(0));
  const auto bytes_along = [&](size_t axis, Value* count) {
    return builder.CreateMul(builder.CreateSExt(count, builder.getInt64Ty()),
                             emitter.scalar(axes[axis].stride));
  };
  Value* start =
      builder.CreatePtrAdd(buffer_start(emitter, staging.tensor), emitter.scalar(op.operands[0]));
  for (size_t axis = 0; axis < axes.size(); ++axis)
    start = builder.CreatePtrAdd(start, bytes_along(axis, first[axis]));

  for (int64_t item = 0; item < layout.item_count(); ++item) {
    const Shape offset = layout.coordinate(0, item);
    Items at = first;
    at[0] = builder.CreateAdd(at[0], index(offset[1] * piece));
    at[1] = builder.CreateAdd(at[1], index(offset[0]));
    Value* inside = nullptr;
    for (size_t axis = 0; axis < axes.size(); ++axis)
      inside =
          emitter.both(inside, builder.CreateICmpULT(at[axis], emitter.scalar(axes[axis].extent)));
    Value* left = builder.CreateBinaryIntrinsic(
        llvm::Intrinsic::umin, builder.CreateSub(emitter.scalar(axes[0].extent), at[0]),
        index(piece));
    Value* bytes =
        builder.CreateSelect(inside,
                             builder.CreateMul(builder.CreateTrunc(left, builder.getInt32Ty()),
                                               builder.getInt32(element)),
                             builder.getInt32(0));
    Value* pointer =
        builder.CreatePtrAdd(builder.CreatePtrAdd(start, bytes_along(1, index(offset[0]))),
                             builder.getInt64(offset[1] * SharedTile::kPieceBytes));
    emitter.when(emitter.holds_element(layout, shape, item), [&] {
      emitter.matrix().fetch_piece(places.of_item(item), pointer, bytes);
      return Items();
    });
  }
}

}  // namespace

void lower_fetch(Emitter& emitter, const ir::Op& op) {
  const ir::Staging& staging = staging_of(emitter.kernel(), op);
  if (staging.feed == ir::Feed::AsyncCopy) return fetch_in_pieces(emitter, op, staging);
  if (emitter.place().is_producer) fetch_in_bulk(emitter, op, staging);
}

void lower_await_copies(Emitter& emitter, const ir::Op& op) {
  emitter.matrix().await_pieces(op.get<int>());
  if (emitter.target().arch->has_warpgroups()) emitter.matrix().fence_for_engines();
}

void lower_stage(Emitter& emitter, const ir::Op& op) {
  const ir::Value* tile = op.operands[0];
  const Layout& layout = *tile->layout;
  const ScalarType type = tile->type.element;
  const int64_t width = std::gcd(layout.run_length(1), SharedTile::kPieceBytes / byte_size(type));
  StagedPlaces places(emitter, staging_of(emitter.kernel(), op).tile,
                      next_slot_to_fill(emitter, op.get<int>()).place, layout, 1, byte_size(type));
  std::map<Shape, int64_t> items;
  for (int64_t item = 0; item < layout.item_count(); ++item)
    items[layout.coordinate(0, item)] = item;
  Value* acts = emitter.is_first_copy(layout);
  for (const auto& [start, item] : items) {
    if (start[1] % width != 0) continue;
    Items values;
    for (int64_t i = 0; i < width; ++i)
      values.push_back(emitter.items(tile)[items.at({start[0], start[1] + i})]);
    emitter.store(type, values, emitter.shared_pointer(places.of_item(item)),
                  emitter.both(acts, emitter.holds_element(layout, tile->type.shape, item)));
  }
  if (emitter.target().arch->has_warpgroups()) emitter.matrix().fence_for_engines();
}

void lower_send(Emitter& emitter, const ir::Op& op) {
  Builder& builder = emitter.builder();
  MatrixPrimitives& device = emitter.matrix();
  const ir::Buffer& buffer = emitter.kernel().buffers[op.get<int>()];
  const SharedTile& slot = buffer.staging->tile;
  const ir::Value* tile = op.operands.back();
  const ScalarType type = tile->type.element;
  const int warps = emitter.block_threads() / kWarpSize;
  const int slots = buffer.staging->slots / warps;
  const int64_t columns = slot.row_bytes / byte_size(type);
  const int64_t panels = tile->type.shape[1] / columns;
  const int64_t row_blocks = tile->type.shape[0] / (warps * kFragmentRows);

  Value* warp = emitter.place().warp;
  const auto times = [&](Value* count, int64_t each) {
    return builder.CreateMul(count, builder.getInt32(each));
  };
  Value* warps_of_group = builder.getInt32(kWarpgroupSize / kWarpSize);
  Value* own_row = builder.CreateAdd(
      times(builder.CreateUDiv(warp, warps_of_group), row_blocks * kWarpgroupRows),
      times(builder.CreateURem(warp, warps_of_group), kFragmentRows));
  Value* own_slots =
      builder.CreateAdd(times(warp, slots * slot.bytes()), builder.getInt32(buffer.offset));
  const Layout lanes = Layout::items({1, columns / kFragmentColumns}) * Layout::items({2, 1}) *
                       Layout::threads({8, 4}) * Layout::items({1, 2});
  const Items origin = origin_of(emitter, op);

  for (int64_t part = 0; part < row_blocks * panels; ++part) {
    if (part == 0 || part >= slots) {
      device.await_sends(part == 0 ? 0 : slots - 1);
      emitter.device().barrier(ir::Scope::Warp);
    }
    Value* place = builder.CreateAdd(own_slots, builder.getInt32(part % slots * slot.bytes()));
    StagedPlaces places(emitter, slot, place, lanes, 1, byte_size(type));
    for (int64_t item = 0; item < lanes.item_count(); item += 2) {
      emitter.store(type,
                    llvm::ArrayRef(emitter.items(tile)).slice(part * lanes.item_count() + item, 2),
                    emitter.shared_pointer(places.of_item(item)));
    }
    device.fence_for_engines();
    emitter.device().barrier(ir::Scope::Warp);
    Items at = origin;
    at[0] = builder.CreateAdd(at[0], builder.getInt32(part % panels * columns));
    at[1] = builder.CreateAdd(builder.CreateAdd(at[1], own_row),
                              builder.getInt32(part / panels * kWarpgroupRows));
    // Only a picked position, or one that has wrapped, can be negative: all is outside then.
    for (size_t axis = 0; axis < at.size(); ++axis) {
      Value* beyond = builder.getInt32(axis == 0 ? INT32_MAX - (columns - 1) : INT32_MAX);
      at[axis] = builder.CreateBinaryIntrinsic(llvm::Intrinsic::umin, at[axis], beyond);
    }
    emitter.when(device.elect(), [&] {
      device.send_box(place, tensor_map(emitter, op), at);
      return Items();
    });
  }
}

}  // namespace tile::lower
