#include "compiler/lower/loops/lanes.h"

#include <bit>
#include <numeric>

namespace tile::lower {

using llvm::Value;

bool Coordinate::varies() const {
  return base->getType()->isVectorTy() || !llvm::all_equal(offsets);
}

Lanes::Lanes(Builder& builder, size_t rank) : builder(&builder) { axes.assign(rank, zero()); }

Coordinate Lanes::zero() const { return {builder->getInt64(0), Offsets(count)}; }

Lanes Lanes::along(int axis, Value* base, int64_t length) const {
  Lanes more = *this;
  more.count = static_cast<int>(count * length);
  more.width = std::max(width, static_cast<int>(std::bit_ceil<unsigned>(more.count)));
  more.axes[axis].base = base;
  for (int each = 0; each < std::ssize(axes); ++each) {
    more.axes[each].offsets.resize(more.count);
    for (int lane = 0; lane < more.count; ++lane)
      more.axes[each].offsets[lane] =
          each == axis ? lane % length : axes[each].offsets[lane / length];
  }
  return more;
}

Value* Lanes::used() const {
  if (count == width) return nullptr;
  return lanes_where(*builder, width, [&](int lane) { return lane < count; });
}

Value* spread(Builder& builder, Value* value, int width) {
  if (width == 1 || value->getType()->isVectorTy()) return value;
  return builder.CreateVectorSplat(width, value);
}

Value* value_of(const Lanes& lanes, const Coordinate& coordinate) {
  Builder& builder = *lanes.builder;
  if (!coordinate.varies())
    return builder.CreateAdd(coordinate.base, builder.getInt64(coordinate.offsets[0]));
  llvm::SmallVector<uint64_t, kLanes> offsets(coordinate.offsets.begin(), coordinate.offsets.end());
  offsets.resize(lanes.width, offsets.front());
  return builder.CreateAdd(spread(builder, coordinate.base, lanes.width),
                           llvm::ConstantDataVector::get(builder.getContext(), offsets));
}

Value* lanes_where(Builder& builder, int width, llvm::function_ref<bool(int)> holds) {
  llvm::SmallVector<llvm::Constant*, kLanes> flags;
  for (int lane = 0; lane < width; ++lane) flags.push_back(builder.getInt1(holds(lane)));
  return llvm::ConstantVector::get(flags);
}

Shape box_for(const Shape& shape, const ir::Axes& axes, int64_t most) {
  Shape box(shape.size(), 1);
  for (const int axis : llvm::reverse(axes)) {
    box[axis] = std::min(shape[axis], most);
    most = box[axis] == shape[axis] ? most / shape[axis] : 1;
  }
  return box;
}

ir::Axes all_axes(const Shape& shape) {
  ir::Axes axes(shape.size());
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Items fold_parts(Builder& builder, int64_t extent, int64_t part, const Items& initial,
                 const std::function<Items(Value* start, int64_t length, const Items&)>& visit) {
  const int64_t whole = extent / part * part;
  Items state = initial;
  if (whole == part) state = visit(builder.getInt64(0), part, state);
  if (whole > part) {
    state.push_back(builder.getInt64(0));
    state = loop(builder, state, [&](const Items& carried) {
      Items next = visit(carried.back(), part, Items(llvm::drop_end(carried)));
      next.push_back(builder.CreateAdd(carried.back(), builder.getInt64(part), "", true, true));
      return Iteration{builder.CreateICmpNE(next.back(), builder.getInt64(whole)), next};
    });
    state.pop_back();
  }
  return whole < extent ? visit(builder.getInt64(whole), extent - whole, state) : state;
}

void for_each_part(Builder& builder, int64_t extent, int64_t part,
                   const std::function<void(Value* start, int64_t length)>& visit) {
  fold_parts(builder, extent, part, {}, [&](Value* start, int64_t length, const Items&) {
    visit(start, length);
    return Items();
  });
}

namespace {

Items fold_from(const Lanes& outer, const Shape& shape, llvm::ArrayRef<int> axes, const Shape& box,
                const Items& initial, const Visitor& visit) {
  if (axes.empty()) return visit(outer, initial);
  const int axis = axes.front();
  return fold_parts(*outer.builder, shape[axis], box[axis], initial,
                    [&](Value* start, int64_t length, const Items& carried) {
                      return fold_from(outer.along(axis, start, length), shape, axes.drop_front(),
                                       box, carried, visit);
                    });
}

}  // namespace

Items fold_boxes(Lanes outer, const Shape& shape, const ir::Axes& axes, const Shape& box,
                 const Items& initial, const Visitor& visit) {
  // A short box has vectors as wide as the others', so that carried values keep their types.
  int64_t count = outer.count;
  for (const int axis : axes) count *= box[axis];
  outer.width = std::max(outer.width, static_cast<int>(std::bit_ceil<uint64_t>(count)));
  return fold_from(outer, shape, axes, box, initial, visit);
}

void for_each_box(const Lanes& outer, const Shape& shape, const ir::Axes& axes, const Shape& box,
                  const std::function<void(const Lanes&)>& visit) {
  fold_boxes(outer, shape, axes, box, {}, [&](const Lanes& lanes, const Items&) {
    visit(lanes);
    return Items();
  });
}

void for_each_vector(Builder& builder, const Shape& shape, int64_t most_lanes,
                     const std::function<void(const Lanes&)>& visit) {
  const ir::Axes axes = all_axes(shape);
  for_each_box(Lanes(builder, shape.size()), shape, axes, box_for(shape, axes, most_lanes), visit);
}

}  // namespace tile::lower
