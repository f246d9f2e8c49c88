// The shapes and stated layouts of tiles.
#pragma once

#include "compiler/check/values/emitter.h"

namespace tile::check {

// What the numbers broadcast to, by NumPy's rule. Empty if all are scalars.
Shape common_shape(const Numbers& numbers, Span span);
// The same for two shapes; nothing if they do not match.
std::optional<Shape> broadcast_shapes(const Shape& a, const Shape& b);
// The stated layout of those that have one, if they agree.
std::optional<Layout> common_layout(const Numbers& numbers);

// Of a scalar or a tile.
Number broadcast(Emitter& out, const Number& number, const Shape& shape);
Number reshape(Emitter& out, const Number& tile, const Shape& shape);
Number iota(Emitter& out, const Shape& shape, int axis, ScalarType type = ScalarType::I32);
// A tile of `shape` that holds the 1-D tile along `axis`.
Number spread_along(Emitter& out, const Number& line, const Shape& shape, int axis);
// The part from `origin` on, with 0 outside the tile.
Number slice(Emitter& out, const Number& tile, const Numbers& origin, const Shape& shape);
// The tile moved up along the axis, in a tile of another length there.
Number shifted(Emitter& out, const Number& tile, int axis, int64_t by, int64_t length);
// Of tiles of one type, whose shapes differ only along the axis.
Number concat(Emitter& out, const Numbers& tiles, int axis);
// Takes `indices` of the result's shape and any integer type.
Number gather(Emitter& out, const Number& tile, const Number& indices, int axis,
              const Number& fill);

// The layout at the shape's rank. Throws at `span` unless it covers the shape and fits the block.
Layout fit_layout(const Emitter& out, const Layout& layout, const Shape& shape, Span span);
// Takes a layout that fits.
Number exchange(Emitter& out, const Number& tile, const Layout& layout);

Layout multiply_layouts(const Layout& outer, const Layout& inner, Span span);

}  // namespace tile::check
