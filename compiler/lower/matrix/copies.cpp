// Copies into multi-stage buffers that every thread has a part in.
#include <map>

#include "compiler/layout/rounding.h"
#include "compiler/lower/addresses.h"
#include "compiler/lower/llvm_values.h"
#include "compiler/lower/matrix/matrix_ops.h"

namespace tile::lower {
namespace {

using llvm::Value;

// Neighbouring threads take neighbouring pieces of a row. The layout's elements are pieces.
class AsyncCopier {
 public:
  AsyncCopier(Emitter& emitter, const ir::Op& op, const ir::Stages& stages)
      : emitter_(emitter),
        builder_(emitter.builder()),
        axes_(ir::BoxOp(op).axes()),
        element_bytes_(ir::BoxOp(op).element_bytes()),
        piece_(SharedTile::kPieceBytes / element_bytes_),
        shape_{stages.tile.rows, stages.tile.row_bytes / SharedTile::kPieceBytes},
        layout_(spread(shape_, emitter.block_threads())),
        places_(emitter, stages.tile, next_stage_to_fill(emitter, ir::buffer_of(op)).place, layout_,
                1, SharedTile::kPieceBytes),
        start_(builder_.CreatePtrAdd(buffer_start(emitter, stages.tensor),
                                     emitter.scalar(ir::BoxOp(op).offset()))) {
    for (const ir::BoxOp::Axis& axis : axes_) first_.push_back(emitter.scalar(axis.position));
    first_[0] = builder_.CreateAdd(first_[0], builder_.CreateMul(own(1), index(piece_)));
    first_[1] = builder_.CreateAdd(first_[1], own(0));
    for (size_t axis = 0; axis < axes_.size(); ++axis) start_ = moved(start_, axis, first_[axis]);
  }

  void run() {
    branch(builder_, is_inside(), [&] { return copy(true); }, [&] { return copy(false); });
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

  Items copy(bool inside) {
    for (int64_t item = 0; item < layout_.item_count(); ++item) {
      const Shape offset = layout_.coordinate(0, item);
      Value* pointer =
          builder_.CreatePtrAdd(moved(start_, 1, index(offset[0])),
                                builder_.getInt64(offset[1] * SharedTile::kPieceBytes));
      Value* bytes = inside ? builder_.getInt32(SharedTile::kPieceBytes) : bytes_inside(offset);
      emitter_.when(emitter_.holds_element(layout_, shape_, item), [&] {
        emitter_.matrix().cp_async(places_.of_item(item), pointer, bytes);
        return Items();
      });
    }
    return {};
  }

  Emitter& emitter_;
  Builder& builder_;
  std::vector<ir::BoxOp::Axis> axes_;
  int64_t element_bytes_;
  int64_t piece_;  // In elements.
  Shape shape_;
  Layout layout_;
  StageAddresses places_;
  Value* start_;  // Of the thread's first piece, as `first_` is its position.
  Items first_;
};

}  // namespace

void lower_prefetch(Emitter& emitter, const ir::Op& op) {
  const ir::Stages& stages = emitter.kernel().stages_of(op);
  if (stages.copy == ir::CopyMethod::CpAsync) return AsyncCopier(emitter, op, stages).run();
  load_by_tma(emitter, op);
}

void lower_await_copies(Emitter& emitter, const ir::Op& op) {
  emitter.matrix().await_cp_async(op.get<int>());
  if (emitter.target().arch->has(kWgmma)) emitter.matrix().fence_async_proxy();
}

void lower_write_stage(Emitter& emitter, const ir::Op& op) {
  const ir::Value* tile = op.operands[0];
  const Layout& layout = *tile->layout;
  const ScalarType type = tile->type.element;
  const int64_t width = std::gcd(layout.run_length(1), SharedTile::kPieceBytes / byte_size(type));
  const SharedTile& staged = emitter.kernel().stages_of(op).tile;
  Builder& builder = emitter.builder();
  Value* first_row = builder.CreateAdd(
      next_stage_to_fill(emitter, ir::buffer_of(op)).place,
      builder.CreateMul(emitter.scalar(op.operands[1]), builder.getInt32(staged.panel_width())));
  StageAddresses places(emitter, staged, first_row, layout, 1, byte_size(type));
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
  if (emitter.target().arch->has(kWgmma)) emitter.matrix().fence_async_proxy();
}

}  // namespace tile::lower
