#include "compiler/check/values/tiles.h"

#include <algorithm>

#include "compiler/arch/arch.h"
#include "compiler/check/limits.h"
#include "compiler/check/values/arithmetic.h"
#include "compiler/check/values/conversions.h"
#include "compiler/ir/rows.h"

namespace tile::check {
namespace {

using ir::OpKind;

Shape with_leading_ones(Shape shape, size_t rank) {
  shape.insert(shape.begin(), rank - std::min(rank, shape.size()), 1);
  return shape;
}

}  // namespace

std::optional<Shape> broadcast_shapes(const Shape& a, const Shape& b) {
  Shape result = with_leading_ones(a, b.size());
  const Shape other = with_leading_ones(b, a.size());
  for (size_t axis = 0; axis < result.size(); ++axis) {
    if (result[axis] == 1) result[axis] = other[axis];
    if (other[axis] != 1 && other[axis] != result[axis]) return std::nullopt;
  }
  return result;
}

Shape common_shape(const Numbers& numbers, Span span) {
  Shape shape;
  for (const Number& number : numbers) {
    if (!number.is_tile()) continue;
    std::optional<Shape> wider = broadcast_shapes(shape, number.shape());
    if (!wider) {
      CompileError failure = error("shape-mismatch", span, "the shapes {} and {} do not match",
                                   shape_text(shape), shape_text(number.shape()));
      if (ir::is_row(shape) || ir::is_row(number.shape()))
        failure.note("a run-time extent matches only itself, by name");
      if (shape.size() != number.shape().size() && shape[0] == number.shape()[0]) {
        failure.note(
            "shapes line up at their last axes; reduce with `keepdims = true`, or add an axis: "
            "`t[:, new]`");
      }
      throw CompileError(failure);
    }
    shape = std::move(*wider);
  }
  return shape;
}

std::optional<Layout> common_layout(const Numbers& numbers) {
  std::optional<Layout> layout;
  for (const Number& number : numbers) {
    if (!number.layout()) continue;
    if (layout && layout != number.layout()) return std::nullopt;
    layout = number.layout();
  }
  return layout;
}

Number broadcast(Emitter& out, const Number& number, const Shape& shape) {
  if (number.shape() == shape) return number;
  const ir::Type type{number.type(), shape};
  if (!number.is_tile()) return out.value(OpKind::Splat, {number}, type);
  if (broadcast_shapes(number.shape(), shape) != shape) {
    throw error("shape-mismatch", out.span, "the shape {} does not broadcast to {}",
                shape_text(number.shape()), shape_text(shape));
  }
  const Number aligned = reshape(out, number, with_leading_ones(number.shape(), shape.size()));
  return aligned.shape() == shape ? aligned : out.value(OpKind::Broadcast, {aligned}, type);
}

Number reshape(Emitter& out, const Number& tile, const Shape& shape) {
  return tile.shape() == shape ? tile : out.value(OpKind::Reshape, {tile}, {tile.type(), shape});
}

Number iota(Emitter& out, const Shape& shape, int axis, ScalarType type) {
  return out.value(OpKind::Iota, {}, {type, shape}, axis);
}

Number spread_along(Emitter& out, const Number& line, const Shape& shape, int axis) {
  Shape upright(shape.size(), 1);
  upright[axis] = line.shape()[0];
  return broadcast(out, reshape(out, line, upright), shape);
}

Number slice(Emitter& out, const Number& tile, const Numbers& origin, const Shape& shape) {
  if (shape == tile.shape() &&
      std::ranges::all_of(origin, [](const Number& at) { return at.known_integer() == 0; }))
    return tile;
  Numbers operands{tile, Scalar{tile.type(), 0}};
  for (const Number& position : origin)
    operands.push_back(saturate(out, position, ScalarType::I32));
  return out.value(OpKind::Slice, operands, {tile.type(), shape});
}

Number shifted(Emitter& out, const Number& tile, int axis, int64_t by, int64_t length) {
  Shape shape = tile.shape();
  Shape origin(shape.size(), 0);
  shape[axis] = length;
  origin[axis] = -by;
  return slice(out, tile, literals_of(origin), shape);
}

Number concat(Emitter& out, const Numbers& tiles, int axis) {
  int64_t length = 0;
  for (const Number& tile : tiles) length += tile.shape()[axis];
  Number result = shifted(out, tiles[0], axis, 0, length);
  const Number position = iota(out, result.shape(), axis);
  int64_t start = 0;
  for (size_t i = 1; i < tiles.size(); ++i) {
    start += tiles[i - 1].shape()[axis];
    const Number is_earlier = compute(out, ScalarOp::Lt, {position, Number::integer(start)});
    result = compute(out, ScalarOp::Select,
                     {is_earlier, result, shifted(out, tiles[i], axis, start, length)});
  }
  return result;
}

Number gather(Emitter& out, const Number& tile, const Number& indices, int axis,
              const Number& fill) {
  return out.value(OpKind::Gather, {tile, saturate(out, indices, ScalarType::I32), fill},
                   {tile.type(), indices.shape()}, axis);
}

Layout fit_layout(const Emitter& out, const Layout& layout, const Shape& shape, Span span) {
  const int rank = static_cast<int>(shape.size());
  if (layout.rank() > rank ||
      !std::ranges::equal(with_rank(layout, rank).shape(), shape, std::greater_equal())) {
    throw error("layout-does-not-cover", span, "a layout of shape {} does not cover the shape {}",
                shape_text(layout.shape()), shape_text(shape))
        .note("the layout is " + to_string(layout));
  }
  const int64_t threads = layout.thread_count();
  if (out.stated_threads > 0 && out.stated_threads % threads != 0) {
    throw error("layout-threads", span,
                "this layout has {} threads, which do not divide the block's {}", threads,
                out.stated_threads);
  }
  if (threads > kMaxThreads)
    throw error("layout-threads", span, "this layout has {} threads, but a block has at most {}",
                threads, kMaxThreads);
  return with_rank(layout, rank);
}

Number exchange(Emitter& out, const Number& tile, const Layout& layout) {
  if (tile.layout() == layout) return tile;
  const Number result = out.value(OpKind::Exchange, {tile}, tile.run_time()->type);
  result.run_time()->layout = layout;
  return result;
}

Layout multiply_layouts(const Layout& outer, const Layout& inner, Span span) {
  // With copies and excess, a layout may have more places than its tile has elements.
  constexpr double kMaxPlaces = 1024.0 * kMaxTileElements;
  const auto places = [](const Layout& layout) {
    return static_cast<double>(layout.thread_count() * layout.item_count());
  };
  if (places(outer) * places(inner) > kMaxPlaces ||
      element_count(outer.shape()) * element_count(inner.shape()) > kMaxTileElements) {
    throw error("tile-too-large", span,
                "this layout is larger than a tile can be, which is {} elements", kMaxTileElements);
  }
  return outer * inner;
}

}  // namespace tile::check
