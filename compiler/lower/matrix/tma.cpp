// Copies to and from multi-stage buffers by TMA.
#include "compiler/lower/addresses.h"
#include "compiler/lower/llvm_values.h"
#include "compiler/lower/matrix/matrix_ops.h"

namespace tile::lower {
namespace {

using llvm::Value;

Value* tensor_map(Emitter& emitter, const ir::Op& op) {
  return emitter.input({.kind = Step::Kind::TensorMap, .index = ir::buffer_of(op)});
}

// A tensor map cannot have an extent of 0, so the host gives it 1. The box then starts beyond that.
Items origin_of(Emitter& emitter, const ir::Op& op) {
  constexpr int kBeyondOne = 256;
  Builder& builder = emitter.builder();
  Items origin;
  for (const ir::BoxOp::Axis& axis : ir::BoxOp(op).axes()) {
    origin.push_back(builder.CreateSelect(
        builder.CreateICmpSGT(emitter.scalar(axis.extent), builder.getInt32(0)),
        emitter.scalar(axis.position), builder.getInt32(kBeyondOne)));
  }
  return origin;
}

// Each warp stores its own 16 rows of the tile, a panel at a time.
class TmaStorer {
 public:
  TmaStorer(Emitter& emitter, const ir::Op& op)
      : emitter_(emitter),
        builder_(emitter.builder()),
        op_(op),
        stages_(emitter.kernel().stages_of(op)),
        stage_(stages_.tile),
        tile_(ir::BoxOp(op).stored()),
        type_(tile_->type.element),
        columns_(stage_.row_bytes / byte_size(type_)) {}

  void run() {
    const int warps = emitter_.block_threads() / kWarpSize;
    const int stages = stages_.count / warps;
    const int across = stages_.warpgroups_across;
    const int64_t panels = tile_->type.shape[1] / across / columns_;
    const int64_t row_blocks = tile_->type.shape[0] * across / (warps * kFragmentRows);
    Value* warp = emitter_.context().warp;
    Value* warps_of_group = builder_.getInt32(kWarpgroupSize / kWarpSize);
    Value* group = builder_.CreateUDiv(warp, warps_of_group);
    Value* own_row = builder_.CreateAdd(
        times(builder_.CreateUDiv(group, builder_.getInt32(across)), row_blocks * kWarpgroupRows),
        times(builder_.CreateURem(warp, warps_of_group), kFragmentRows));
    Value* own_column =
        times(builder_.CreateURem(group, builder_.getInt32(across)), panels * columns_);
    Value* own_stages =
        plus(times(warp, stages * stage_.bytes()), emitter_.kernel().offset_of(ir::buffer_of(op_)));
    const Items origin = origin_of(emitter_, op_);

    const auto place_of = [&](int64_t part) {
      return plus(own_stages, part % stages * stage_.bytes());
    };
    // Adds are in a hurry, so their panels share a fence.
    const int64_t parts = row_blocks * panels;
    const int together = stages_.adds && parts <= stages ? static_cast<int>(parts) : 1;
    for (int64_t first = 0; first < parts; first += together) {
      if (first == 0 || first >= stages) {
        emitter_.matrix().await_tma_stores(first == 0 ? 0 : stages - 1);
        emitter_.device().barrier(ir::Scope::Warp);
      }
      for (int64_t part = first; part < first + together; ++part) fill(place_of(part), part);
      emitter_.matrix().fence_async_proxy();
      emitter_.device().barrier(ir::Scope::Warp);
      for (int64_t part = first; part < first + together; ++part) {
        Items at = origin;
        at[0] = plus(builder_.CreateAdd(at[0], own_column), part % panels * columns_);
        at[1] = plus(builder_.CreateAdd(at[1], own_row), part / panels * kWarpgroupRows);
        store(place_of(part), at);
      }
      emitter_.matrix().commit_tma_stores();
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
    StageAddresses places(emitter_, stage_, place, lanes, 1, byte_size(type_));
    const llvm::ArrayRef<Value*> items = emitter_.items(tile_);
    // With 4 bytes each, the pairs of two neighbouring rows would meet in their banks. So odd rows
    // take the halves of a panel in the other order.
    const bool staggers = byte_size(type_) == 4 && stage_.row_bytes == SharedTile::kWidestPanel;
    Value* is_odd = builder_.CreateIsNotNull(builder_.CreateAnd(emitter_.lane_index(), 4));
    if (staggers)
      places.flip(builder_.CreateSelect(is_odd, builder_.getInt32(SharedTile::kWidestPanel / 2),
                                        builder_.getInt32(0)));
    const int64_t half = lanes.item_count() / 2;
    for (int64_t item = 0; item < lanes.item_count(); item += 2) {
      Items pair(items.slice(part * lanes.item_count() + item, 2));
      if (staggers) {
        const int64_t other = item ^ half;
        for (int i = 0; i < 2; ++i)
          pair[i] =
              builder_.CreateSelect(is_odd, items[part * lanes.item_count() + other + i], pair[i]);
      }
      emitter_.store(type_, pair, emitter_.shared_pointer(places.of_item(item)));
    }
  }

  // TMA clips a store at a tensor's far edges only, and only between pieces of 16
  // bytes.
  Value* tma_can_clip(const Items& origin) {
    Value* bits = origin[0];
    for (Value* position : llvm::drop_begin(origin)) bits = builder_.CreateOr(bits, position);
    Value* length = emitter_.scalar(ir::BoxOp(op_).axes()[0].extent);
    Value* whole_pieces = builder_.CreateIsNull(
        builder_.CreateAnd(length, SharedTile::kPieceBytes / byte_size(type_) - 1));
    Value* uncut =
        builder_.CreateICmpUGE(builder_.CreateSub(length, origin[0]), builder_.getInt32(columns_));
    return builder_.CreateAnd(builder_.CreateIsNotNeg(bits),
                              builder_.CreateOr(whole_pieces, uncut));
  }

  void store(Value* place, const Items& origin) {
    const auto by_tma = [&] {
      return emitter_.when(emitter_.matrix().elect(), [&] {
        emitter_.matrix().tma_store(place, tensor_map(emitter_, op_), origin, stages_.adds);
        return Items();
      });
    };
    // The box of an add is then wholly outside.
    branch(builder_, tma_can_clip(origin), by_tma,
           [&] { return stages_.adds ? Items() : store_by_lanes(place, origin); });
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
      Value* pointer = builder_.CreatePtrAdd(buffer_start(emitter_, stages_.tensor),
                                             emitter_.scalar(ir::BoxOp(op_).offset()));
      Value* inside = nullptr;
      for (const auto& [position, axis] : llvm::zip(at, ir::BoxOp(op_).axes())) {
        inside =
            emitter_.both(inside, builder_.CreateICmpULT(position, emitter_.scalar(axis.extent)));
        pointer = builder_.CreatePtrAdd(
            pointer, builder_.CreateMul(builder_.CreateSExt(position, builder_.getInt64Ty()),
                                        emitter_.scalar(axis.stride)));
      }
      Value* from = builder_.CreateAdd(
          place, swizzled(builder_, stage_, row, times(column, byte_size(type_))));
      emitter_.store(type_, emitter_.load(type_, 1, emitter_.shared_pointer(from)), pointer,
                     inside);
      return Items();
    });
  }

  Emitter& emitter_;
  Builder& builder_;
  const ir::Op& op_;
  const ir::Stages& stages_;
  const SharedTile& stage_;
  const ir::Value* tile_;
  ScalarType type_;
  int64_t columns_;  // Of a panel.
};

// With multicast, the blocks of the cluster take turns.
Items load_boxes(Emitter& emitter, const ir::Op& op, const Items& origin, const Stage& stage,
                 bool multicast) {
  const ir::Stages& stages = emitter.kernel().stages_of(op);
  Builder& builder = emitter.builder();
  const SharedTile& tile = stages.tile;
  const int64_t rows = stages.box_rows();
  const int64_t copies = tile.panels() * (tile.rows / rows);
  for (int64_t first = 0; first < copies; first += multicast ? emitter.kernel().cluster : 1) {
    Value* copy = builder.getInt32(first);
    if (multicast) copy = builder.CreateAdd(copy, emitter.context().indices.back());
    Value* in_panel = builder.getInt32(tile.rows / rows);
    const auto times = [&](Value* count, int64_t each) {
      return builder.CreateMul(count, builder.getInt32(each));
    };
    Items at = origin;
    at[0] = builder.CreateAdd(at[0], times(builder.CreateUDiv(copy, in_panel),
                                           tile.panel_width() / ir::BoxOp(op).element_bytes()));
    at[1] = builder.CreateAdd(at[1], times(builder.CreateURem(copy, in_panel), rows));
    emitter.matrix().tma_load(
        builder.CreateAdd(stage.place, times(copy, rows * tile.panel_width())),
        tensor_map(emitter, op), at, stage.full, multicast);
  }
  return {};
}

}  // namespace

void load_by_tma(Emitter& emitter, const ir::Op& op) {
  const ir::Stages& stages = emitter.kernel().stages_of(op);
  const Items origin = origin_of(emitter, op);
  const Stage stage = next_stage_to_fill(emitter, ir::buffer_of(op));
  emitter.matrix().arrive_expecting(stage.full, stages.tile.bytes());
  if (!stages.multicast) {
    load_boxes(emitter, op, origin, stage, false);
    return;
  }
  branch(
      emitter.builder(), emitter.scalar(ir::BoxOp(op).is_shared_in_cluster()),
      [&] { return load_boxes(emitter, op, origin, stage, true); },
      [&] { return load_boxes(emitter, op, origin, stage, false); });
}

void lower_tma_store(Emitter& emitter, const ir::Op& op) { TmaStorer(emitter, op).run(); }

}  // namespace tile::lower
