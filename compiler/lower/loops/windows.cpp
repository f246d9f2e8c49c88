// Lowers the accesses to tiles.
//
// A window that is inside its tensor and has contiguous rows is used where it lies. Any other goes
// through the op's scratch, a row at a time. Either way the tile is an address, so the loops that
// compute with it are written once, and need no masks.
#include "compiler/lower/addresses.h"
#include "compiler/lower/atomics.h"
#include "compiler/lower/loops/elements.h"
#include "compiler/lower/loops/lookahead.h"
#include "compiler/lower/loops/loop_ops.h"
#include "compiler/schedule/loops/storage.h"

namespace tile::lower {
namespace {

using llvm::Value;

constexpr int64_t kPrefetchDistance = 256;  // Bytes.

class Window {
 public:
  struct Place {
    Value* pointer;
    Value* inside;  // Null if that is known.
  };

  Window(Emitter& emitter, const ir::Op& op)
      : emitter_(emitter),
        builder_(emitter.builder()),
        access_(op),
        type_(access_.value()->type),
        size_(byte_size(type_.element)),
        scratch_(emitter, type_, {scratch_of(emitter, op)}) {
    for (size_t axis = 0; axis < access_.axes().size(); ++axis) {
      is_gathered_ |= access_.axes()[axis].gathered;
      if (access_.axes()[axis].tile_axis == row_axis(type_.shape)) row_ = axis;
    }
  }

  // Whether all of it is inside the tensor. Gathered positions are not looked at.
  Value* is_inside() const {
    if (is_gathered_) return builder_.getFalse();
    Value* inside = builder_.getTrue();
    for (size_t axis = 0; axis < access_.axes().size(); ++axis) {
      if (!needs_test(axis)) continue;
      Value* last = builder_.CreateSub(extent(axis), builder_.getInt64(access_.length(axis)));
      inside =
          emitter_.both(inside, builder_.CreateAnd(builder_.CreateIsNotNeg(origin(axis)),
                                                   builder_.CreateICmpSLE(origin(axis), last)));
    }
    return inside;
  }

  // Whether the tile can be used where it lies.
  Value* is_direct() const {
    const Items dense = dense_strides(builder_, type_);
    Value* direct = is_inside();
    for (size_t axis = 0; axis < access_.axes().size(); ++axis) {
      if (access_.length(axis) == 1 || (axis != row_ && may_have_gaps(access_.op))) continue;
      direct = emitter_.both(
          direct, builder_.CreateICmpEQ(stride(axis), dense[access_.axes()[axis].tile_axis]));
    }
    return direct;
  }

  // Where the tile is, as StoredTile wants it.
  Items place(Value* direct) const {
    Items place{scratch_of(emitter_, access_.op)};
    if (is_false(direct)) return place;
    place[0] =
        builder_.CreateSelect(direct, locate(Lanes(builder_, type_.rank())).pointer, place[0]);
    if (!may_have_gaps(access_.op)) return place;
    place.append(dense_strides(builder_, type_));
    for (size_t axis = 0; axis < access_.axes().size(); ++axis) {
      if (access_.length(axis) == 1 || axis == row_) continue;
      Value*& own = place[1 + access_.axes()[axis].tile_axis];
      own = builder_.CreateSelect(direct, stride(axis), own);
    }
    return place;
  }

  // Of one lane. Along the `skipped` axis it is at position 0.
  Place locate(const Lanes& lane, std::optional<size_t> skipped = {}) const {
    Place place{buffer_start(emitter_, ir::buffer_of(access_.op)), nullptr};
    for (size_t axis = 0; axis < access_.axes().size(); ++axis) {
      if (axis == skipped) continue;
      const ir::AccessAxis& own = access_.axes()[axis];
      Value* position = wide(Elements(emitter_, lane).of(access_.position(axis)));
      if (!own.gathered && own.tile_axis >= 0)
        position = builder_.CreateAdd(position, lane.axes[own.tile_axis].base);
      place.pointer =
          builder_.CreatePtrAdd(place.pointer, builder_.CreateMul(position, stride(axis)));
      if (needs_test(axis))
        place.inside = emitter_.both(place.inside, builder_.CreateICmpULT(position, extent(axis)));
    }
    return place;
  }

  // Unless the tile is used where it lies, copies it to the scratch or from it.
  void move_unless(Value* direct) const {
    const bool is_scattered = access_.axes()[row_].gathered;
    const auto by_vectors = [&] {
      for_each_row([&](const Lanes& row, const Place& place) { move_masked(row, place); });
      return Items();
    };
    const auto by_runs = [&] {
      if (loads()) when(builder_.CreateNot(is_inside()), [&] { fill_scratch(); });
      is_scattered ? move_elements() : move_runs();
      return Items();
    };
    when(builder_.CreateNot(direct), [&] {
      branch(builder_,
             has_masks(emitter_) && !is_scattered ? has_contiguous_rows() : builder_.getFalse(),
             by_vectors, by_runs);
    });
  }

 private:
  void when(Value* condition, const std::function<void()>& then) const {
    emitter_.when(condition, [&] {
      then();
      return Items();
    });
  }

  Value* wide(Value* index) const { return builder_.CreateSExt(index, builder_.getInt64Ty()); }
  Value* origin(size_t axis) const { return wide(emitter_.scalar(access_.position(axis))); }
  Value* extent(size_t axis) const { return wide(emitter_.scalar(access_.extent(axis))); }
  Value* stride(size_t axis) const { return emitter_.scalar(access_.stride(axis)); }
  Value* bytes_of_elements(int64_t count) const { return builder_.getInt64(count * size_); }
  bool needs_test(size_t axis) const {
    return access_.axes()[axis].bounded && !ir::plan_of<ir::AccessPlan>(access_.op).is_proven(axis);
  }

  bool loads() const { return access_.op.kind == ir::OpKind::Load; }
  Value* has_contiguous_rows() const {
    return builder_.CreateICmpEQ(stride(row_), bytes_of_elements(1));
  }

  void for_each_row(const std::function<void(const Lanes&, const Place&)>& visit) const {
    const Shape& shape = type_.shape;
    ir::Axes others = all_axes(shape);
    std::erase(others, row_axis(shape));
    for_each_box(Lanes(builder_, shape.size()), shape, others, Shape(shape.size(), 1),
                 [&](const Lanes& row) { visit(row, locate(row, row_)); });
  }

  // The coordinates along a row that are inside the tensor: the first, and the one past the last.
  std::pair<Value*, Value*> part_of_rows_inside() const {
    Value* zero = builder_.getInt64(0);
    Value* length = builder_.getInt64(access_.length(row_));
    if (!needs_test(row_)) return {zero, length};
    const auto coordinate_of = [&](Value* position) {
      using namespace llvm::Intrinsic;
      Value* distance = builder_.CreateBinaryIntrinsic(ssub_sat, position, origin(row_));
      return builder_.CreateBinaryIntrinsic(
          smin, builder_.CreateBinaryIntrinsic(smax, distance, zero), length);
    };
    return {coordinate_of(zero), coordinate_of(extent(row_))};
  }

  void move_masked(const Lanes& row, const Place& place) const {
    const int axis = row_axis(type_.shape);
    const auto [first, end] = part_of_rows_inside();
    Value* length = builder_.CreateSub(end, first);
    Value* start =
        builder_.CreatePtrAdd(place.pointer, builder_.CreateMul(origin(row_), stride(row_)));
    if (place.inside) {
      // A masked access to a page that is not mapped is slow.
      start = builder_.CreateSelect(place.inside, start, scratch_.address(row));
      length = builder_.CreateSelect(place.inside, length, builder_.getInt64(0));
    }
    llvm::Type* element = emitter_.memory_type_of(type_.element);
    for_each_part(builder_, type_.shape[axis], kLanes, [&](Value* column, int64_t count) {
      Lanes lanes = row.along(axis, column, count);
      lanes.width = kLanes;
      const auto in_lanes = [&](Value* number) {
        return spread(builder_, builder_.CreateTrunc(number, builder_.getInt32Ty()), kLanes);
      };
      Value* steps =
          builder_.CreateStepVector(llvm::FixedVectorType::get(builder_.getInt32Ty(), kLanes));
      Value* mask = builder_.CreateICmpULT(
          builder_.CreateAdd(in_lanes(builder_.CreateSub(column, first)), steps), in_lanes(length));
      Value* pointer = builder_.CreateGEP(element, start, column);
      auto* vector = llvm::FixedVectorType::get(element, kLanes);
      const llvm::Align alignment(size_);
      // Without this, masked accesses that miss the cache take twice as long on AMD's cores.
      emit_prefetch(builder_, builder_.CreatePtrAdd(pointer, builder_.getInt64(kPrefetchDistance)),
                    CacheLevel::First);
      if (loads()) {
        Value* fill =
            emitter_.to_memory(type_.element, Items(kLanes, emitter_.scalar(access_.fill())));
        scratch_.write(lanes, builder_.CreateMaskedLoad(vector, pointer, alignment, mask, fill));
      } else {
        builder_.CreateMaskedStore(
            builder_.CreateZExt(spread(builder_, scratch_.read(lanes), kLanes), vector), pointer,
            alignment, mask);
      }
    });
  }

  void fill_scratch() const {
    const ir::Type flat{type_.element, {element_count(type_.shape)}};
    const StoredTile all(emitter_, flat, {scratch_of(emitter_, access_.op)});
    for_each_vector(builder_, flat.shape, kLanes,
                    [&](const Lanes& lanes) { all.write(lanes, emitter_.scalar(access_.fill())); });
  }

  void move_elements() const {
    for_each_vector(builder_, type_.shape, 1, [&](const Lanes& lane) {
      const Place place = locate(lane);
      when(place.inside,
           [&] { move(place.pointer, scratch_.address(lane), bytes_of_elements(1)); });
    });
  }

  void move_runs() const {
    const auto [first, end] = part_of_rows_inside();
    when(builder_.CreateICmpSLT(first, end), [&] {
      for_each_row([&](const Lanes& row, const Place& place) {
        when(place.inside, [&] { move_row(place.pointer, scratch_.address(row), first, end); });
      });
    });
  }

  void move(Value* in_tensor, Value* in_scratch, Value* bytes) const {
    const llvm::Align alignment(size_);
    builder_.CreateMemCpy(loads() ? in_scratch : in_tensor, alignment,
                          loads() ? in_tensor : in_scratch, alignment, bytes);
  }

  void move_row(Value* in_tensor, Value* in_scratch, Value* first, Value* end) const {
    constexpr int64_t kLongestInlineCopy = 256;
    const auto move_from = [&](Value* start, Value* bytes) {
      Value* position = builder_.CreateAdd(origin(row_), start);
      move(builder_.CreatePtrAdd(in_tensor, builder_.CreateMul(position, stride(row_))),
           builder_.CreatePtrAdd(in_scratch, builder_.CreateMul(start, bytes_of_elements(1))),
           bytes);
      return Items();
    };
    const auto as_one_run = [&] {
      Value* whole = bytes_of_elements(access_.length(row_));
      Value* bytes = builder_.CreateMul(builder_.CreateSub(end, first), bytes_of_elements(1));
      const bool is_short = access_.length(row_) * size_ <= kLongestInlineCopy;
      return branch(
          builder_, is_short ? builder_.CreateICmpEQ(bytes, whole) : builder_.getFalse(),
          [&] { return move_from(first, whole); }, [&] { return move_from(first, bytes); });
    };
    branch(builder_, has_contiguous_rows(), as_one_run, [&] {
      count(builder_, first, end, [&](Value* column) { move_from(column, bytes_of_elements(1)); });
      return Items();
    });
  }

  Emitter& emitter_;
  Builder& builder_;
  ir::AccessOp<const ir::Op> access_;
  const ir::Type& type_;
  int size_;
  StoredTile scratch_;
  size_t row_ = 0;  // The access's axis along the tile's rows.
  bool is_gathered_ = false;
};

}  // namespace

void load_window(Emitter& emitter, const ir::Op& op) {
  const Window window(emitter, op);
  Value* direct = window.is_direct();
  window.move_unless(direct);
  emitter.define(op.result(), window.place(direct));
  prefetch_next_rows(emitter, op);
}

void store_window(Emitter& emitter, const ir::Op& op) {
  Builder& builder = emitter.builder();
  const Window window(emitter, op);
  const ir::Value* tile = ir::AccessOp(op).written();
  Value* direct = window.is_direct();
  const StoredTile target(emitter, tile->type, window.place(direct));
  for_each_vector(builder, tile->type.shape, kLanes, [&](const Lanes& lanes) {
    target.write(lanes, Elements(emitter, lanes).of(tile));
  });
  window.move_unless(direct);
}

void update_window(Emitter& emitter, const ir::Op& op) {
  const Window window(emitter, op);
  const ir::Type& type = ir::AccessOp(op).value()->type;
  const Items zero(op.results.size(), emitter.constant({type.element, 0}));
  fence_for(emitter, op, ir::MemoryOrder::Release, nullptr);
  if (!zero.empty()) StoredTile::result_of(emitter, op);
  for_each_vector(emitter.builder(), type.shape, 1, [&](const Lanes& lane) {
    const Window::Place place = window.locate(lane);
    const auto update = [&] {
      return apply_atomic(emitter, op, place.pointer,
                          Elements(emitter, lane).vectors_of(ir::AccessOp(op).data()));
    };
    const Items old = emitter.when(place.inside, update, zero);
    if (!zero.empty()) StoredTile::of(emitter, op.result()).write(lane, old[0]);
  });
  fence_for(emitter, op, ir::MemoryOrder::Acquire, nullptr);
}

}  // namespace tile::lower
