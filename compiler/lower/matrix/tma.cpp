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
    const int64_t panels = tile_->type.shape[1] / columns_;
    const int64_t row_blocks = tile_->type.shape[0] / (warps * kFragmentRows);
    Value* warp = emitter_.context().warp;
    Value* warps_of_group = builder_.getInt32(kWarpgroupSize / kWarpSize);
    Value* own_row = builder_.CreateAdd(
        times(builder_.CreateUDiv(warp, warps_of_group), row_blocks * kWarpgroupRows),
        times(builder_.CreateURem(warp, warps_of_group), kFragmentRows));
    Value* own_stages =
        plus(times(warp, stages * stage_.bytes()), emitter_.kernel().offset_of(ir::buffer_of(op_)));
    const Items origin = origin_of(emitter_, op_);

    for (int64_t part = 0; part < row_blocks * panels; ++part) {
      if (part == 0 || part >= stages) {
        emitter_.matrix().await_tma_stores(part == 0 ? 0 : stages - 1);
        emitter_.device().barrier(ir::Scope::Warp);
      }
      Value* place = plus(own_stages, part % stages * stage_.bytes());
      fill(place, part);
      Items at = origin;
      at[0] = plus(at[0], part % panels * columns_);
      at[1] = plus(builder_.CreateAdd(at[1], own_row), part / panels * kWarpgroupRows);
      store(place, at);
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
    for (int64_t item = 0; item < lanes.item_count(); item += 2) {
      emitter_.store(type_, items.slice(part * lanes.item_count() + item, 2),
                     emitter_.shared_pointer(places.of_item(item)));
    }
    emitter_.matrix().fence_async_proxy();
    emitter_.device().barrier(ir::Scope::Warp);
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
        emitter_.matrix().tma_store(place, tensor_map(emitter_, op_), origin);
        return Items();
      });
    };
    branch(builder_, tma_can_clip(origin), by_tma, [&] { return store_by_lanes(place, origin); });
    emitter_.matrix().commit_tma_stores();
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
