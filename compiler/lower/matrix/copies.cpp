// Lowers the ops that move a tile into or out of a staging buffer.
#include <map>

#include "compiler/ir/query.h"
#include "compiler/layout/rounding.h"
#include "compiler/lower/addresses.h"
#include "compiler/lower/llvm_values.h"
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
class PieceFetcher {
 public:
  PieceFetcher(Emitter& emitter, const ir::Op& op, const ir::Staging& staging)
      : emitter_(emitter),
        builder_(emitter.builder()),
        axes_(axes_of_box(op)),
        element_bytes_(element_bytes_of(op)),
        piece_(SharedTile::kPieceBytes / element_bytes_),
        shape_{staging.tile.rows, staging.tile.row_bytes / SharedTile::kPieceBytes},
        layout_(spread(shape_, emitter.block_threads())),
        places_(emitter, staging.tile, next_slot_to_fill(emitter, op.get<int>()).place, layout_, 1,
                SharedTile::kPieceBytes),
        start_(builder_.CreatePtrAdd(buffer_start(emitter, staging.tensor),
                                     emitter.scalar(op.operands[0]))) {
    for (const BoxAxis& axis : axes_) first_.push_back(emitter.scalar(axis.position));
    first_[0] = builder_.CreateAdd(first_[0], builder_.CreateMul(own(1), index(piece_)));
    first_[1] = builder_.CreateAdd(first_[1], own(0));
    for (size_t axis = 0; axis < axes_.size(); ++axis) start_ = moved(start_, axis, first_[axis]);
  }

  void run() {
    branch(builder_, is_inside(), [&] { return fetch(true); }, [&] { return fetch(false); });
  }

 private:
  static Layout spread(const Shape& shape, int threads) {
    const int64_t across = std::gcd(shape[1], threads);
    const int64_t down = threads / across;
    return Layout::items({ceil_div(shape[0], down), shape[1] / across}) *
           Layout::threads({down, across});
  }

  llvm::Type* index_type() const { return emitter_.type_of(emitter_.kernel().index_type); }
  Value* index(int64_t value) const { return llvm::ConstantInt::get(index_type(), value); }
  Value* extent(size_t axis) const { return emitter_.scalar(axes_[axis].extent); }
  Value* own(int axis) const {
    return builder_.CreateZExt(emitter_.thread_coordinate(layout_, axis), index_type());
  }
  Value* moved(Value* pointer, size_t axis, Value* count) const {
    return builder_.CreatePtrAdd(
        pointer, builder_.CreateMul(builder_.CreateSExt(count, builder_.getInt64Ty()),
                                    emitter_.scalar(axes_[axis].stride)));
  }

  Value* is_inside() const {
    Value* inside = nullptr;
    for (size_t axis = 0; axis < axes_.size(); ++axis) {
      const int64_t length = axis == 0 ? shape_[1] * piece_ : axis == 1 ? shape_[0] : 1;
      Value* origin = emitter_.scalar(axes_[axis].position);
      Value* fits = builder_.CreateICmpSLE(origin, builder_.CreateSub(extent(axis), index(length)));
      inside = emitter_.both(inside, builder_.CreateAnd(builder_.CreateIsNotNeg(origin), fits));
    }
    return inside;
  }

  // A piece starts at a multiple of its size, so only a far edge can cut it.
  Value* bytes_inside(const Shape& offset) const {
    Items at = first_;
    at[0] = builder_.CreateAdd(at[0], index(offset[1] * piece_));
    at[1] = builder_.CreateAdd(at[1], index(offset[0]));
    Value* inside = nullptr;
    for (size_t axis = 0; axis < axes_.size(); ++axis)
      inside = emitter_.both(inside, builder_.CreateICmpULT(at[axis], extent(axis)));
    Value* left = builder_.CreateBinaryIntrinsic(
        llvm::Intrinsic::umin, builder_.CreateSub(extent(0), at[0]), index(piece_));
    Value* bytes = builder_.CreateMul(builder_.CreateTrunc(left, builder_.getInt32Ty()),
                                      builder_.getInt32(element_bytes_));
    return builder_.CreateSelect(inside, bytes, builder_.getInt32(0));
  }

  Items fetch(bool inside) {
    for (int64_t item = 0; item < layout_.item_count(); ++item) {
      const Shape offset = layout_.coordinate(0, item);
      Value* pointer =
          builder_.CreatePtrAdd(moved(start_, 1, index(offset[0])),
                                builder_.getInt64(offset[1] * SharedTile::kPieceBytes));
      Value* bytes = inside ? builder_.getInt32(SharedTile::kPieceBytes) : bytes_inside(offset);
      emitter_.when(emitter_.holds_element(layout_, shape_, item), [&] {
        emitter_.matrix().fetch_piece(places_.of_item(item), pointer, bytes);
        return Items();
      });
    }
    return {};
  }

  Emitter& emitter_;
  Builder& builder_;
  std::vector<BoxAxis> axes_;
  int64_t element_bytes_;
  int64_t piece_;  // In elements.
  Shape shape_;
  Layout layout_;
  StagedPlaces places_;
  Value* start_;  // Of the thread's first piece, as `first_` is its position.
  Items first_;
};

}  // namespace

void lower_fetch(Emitter& emitter, const ir::Op& op) {
  const ir::Staging& staging = staging_of(emitter.kernel(), op);
  if (staging.feed == ir::Feed::AsyncCopy) return PieceFetcher(emitter, op, staging).run();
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
