// Copies to and from staging buffers by TMA.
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

// Each warp sends its own 16 rows of the tile, a panel at a time.
class Sender {
 public:
  Sender(Emitter& emitter, const ir::Op& op)
      : emitter_(emitter),
        builder_(emitter.builder()),
        op_(op),
        buffer_(emitter.kernel().buffers[op.get<int>()]),
        slot_(buffer_.staging->tile),
        tile_(op.operands.back()),
        type_(tile_->type.element),
        columns_(slot_.row_bytes / byte_size(type_)) {}

  void run() {
    const int warps = emitter_.block_threads() / kWarpSize;
    const int slots = buffer_.staging->slots / warps;
    const int64_t panels = tile_->type.shape[1] / columns_;
    const int64_t row_blocks = tile_->type.shape[0] / (warps * kFragmentRows);
    Value* warp = emitter_.place().warp;
    Value* warps_of_group = builder_.getInt32(kWarpgroupSize / kWarpSize);
    Value* own_row = builder_.CreateAdd(
        times(builder_.CreateUDiv(warp, warps_of_group), row_blocks * kWarpgroupRows),
        times(builder_.CreateURem(warp, warps_of_group), kFragmentRows));
    Value* own_slots = plus(times(warp, slots * slot_.bytes()), buffer_.offset);
    const Items origin = origin_of(emitter_, op_);

    for (int64_t part = 0; part < row_blocks * panels; ++part) {
      if (part == 0 || part >= slots) {
        emitter_.matrix().await_sends(part == 0 ? 0 : slots - 1);
        emitter_.device().barrier(ir::Scope::Warp);
      }
      Value* place = plus(own_slots, part % slots * slot_.bytes());
      fill(place, part);
      Items at = origin;
      at[0] = plus(at[0], part % panels * columns_);
      at[1] = plus(builder_.CreateAdd(at[1], own_row), part / panels * kWarpgroupRows);
      send(place, at);
    }
  }

 private:
  Value* times(Value* count, int64_t each) {
    return builder_.CreateMul(count, builder_.getInt32(each));
  }
  Value* plus(Value* start, int64_t more) {
    return builder_.CreateAdd(start, builder_.getInt32(more));
  }

  void fill(Value* place, int64_t part) {
    const Layout lanes = Layout::items({1, columns_ / kFragmentColumns}) * Layout::items({2, 1}) *
                         Layout::threads({8, 4}) * Layout::items({1, 2});
    StagedPlaces places(emitter_, slot_, place, lanes, 1, byte_size(type_));
    const llvm::ArrayRef<Value*> items = emitter_.items(tile_);
    for (int64_t item = 0; item < lanes.item_count(); item += 2) {
      emitter_.store(type_, items.slice(part * lanes.item_count() + item, 2),
                     emitter_.shared_pointer(places.of_item(item)));
    }
    emitter_.matrix().fence_for_engines();
    emitter_.device().barrier(ir::Scope::Warp);
  }

  // The copy engine clips a store at a tensor's far edges only, and only between pieces of 16
  // bytes.
  Value* engine_can_clip(const Items& origin) {
    Value* bits = origin[0];
    for (Value* position : llvm::drop_begin(origin)) bits = builder_.CreateOr(bits, position);
    Value* length = emitter_.scalar(axes_of_box(op_)[0].extent);
    Value* whole_pieces = builder_.CreateIsNull(
        builder_.CreateAnd(length, SharedTile::kPieceBytes / byte_size(type_) - 1));
    Value* uncut =
        builder_.CreateICmpUGE(builder_.CreateSub(length, origin[0]), builder_.getInt32(columns_));
    return builder_.CreateAnd(builder_.CreateIsNotNeg(bits),
                              builder_.CreateOr(whole_pieces, uncut));
  }

  void send(Value* place, const Items& origin) {
    const auto by_engine = [&] {
      return emitter_.when(emitter_.matrix().elect(), [&] {
        emitter_.matrix().send_box(place, tensor_map(emitter_, op_), origin);
        return Items();
      });
    };
    branch(builder_, engine_can_clip(origin), by_engine,
           [&] { return store_by_lanes(place, origin); });
    emitter_.matrix().commit_sends();
  }

  Items store_by_lanes(Value* place, const Items& origin) {
    Value* lane = emitter_.device().opaque(emitter_.lane_index());
    Value* iterations =
        emitter_.device().opaque(builder_.getInt32(kFragmentRows * columns_ / kWarpSize));
    return emitter_.repeat(iterations, {}, [&](Value* iteration, const Items&) {
      Value* number = builder_.CreateAdd(times(iteration, kWarpSize), lane);
      Value* row = builder_.CreateUDiv(number, builder_.getInt32(columns_));
      Value* column = builder_.CreateURem(number, builder_.getInt32(columns_));
      Items at = origin;
      at[0] = builder_.CreateAdd(at[0], column);
      at[1] = builder_.CreateAdd(at[1], row);
      Value* pointer = builder_.CreatePtrAdd(buffer_start(emitter_, buffer_.staging->tensor),
                                             emitter_.scalar(op_.operands[0]));
      Value* inside = nullptr;
      for (const auto& [position, axis] : llvm::zip(at, axes_of_box(op_))) {
        inside =
            emitter_.both(inside, builder_.CreateICmpULT(position, emitter_.scalar(axis.extent)));
        pointer = builder_.CreatePtrAdd(
            pointer, builder_.CreateMul(builder_.CreateSExt(position, builder_.getInt64Ty()),
                                        emitter_.scalar(axis.stride)));
      }
      Value* from = builder_.CreateAdd(
          place, swizzled(builder_, slot_, row, times(column, byte_size(type_))));
      emitter_.store(type_, emitter_.load(type_, 1, emitter_.shared_pointer(from)), pointer,
                     inside);
      return Items();
    });
  }

  Emitter& emitter_;
  Builder& builder_;
  const ir::Op& op_;
  const ir::Buffer& buffer_;
  const SharedTile& slot_;
  const ir::Value* tile_;
  ScalarType type_;
  int64_t columns_;  // Of a panel.
};

}  // namespace

void fetch_in_bulk(Emitter& emitter, const ir::Op& op) {
  const ir::Staging& staging = staging_of(emitter.kernel(), op);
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

void lower_send(Emitter& emitter, const ir::Op& op) { Sender(emitter, op).run(); }

}  // namespace tile::lower
