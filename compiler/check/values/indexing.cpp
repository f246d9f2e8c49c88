#include "compiler/check/values/indexing.h"

#include <algorithm>

#include "compiler/check/limits.h"
#include "compiler/check/restore.h"
#include "compiler/check/values/arithmetic.h"
#include "compiler/check/values/conversions.h"
#include "compiler/check/values/expect.h"
#include "compiler/check/values/tiles.h"
#include "compiler/check/values/views.h"

namespace tile::check {
namespace {

using enum ScalarOp;
using Kind = ast::Subscript::Kind;

bool gathers(const Subscript& subscript) {
  return subscript.kind == Kind::single && is_tile(subscript.first.value);
}
bool picks(const Subscript& subscript) {
  return subscript.kind == Kind::single && !gathers(subscript);
}

// Adds a `:` for each axis that is left out.
void complete(const Emitter& out, const Operand& base, Subscripts& subscripts, size_t rank) {
  const size_t given =
      subscripts.size() - std::ranges::count(subscripts, Kind::new_axis, &Subscript::kind);
  if (given > rank) {
    throw error("too-many-indices", out.span, "this gives {} to {}, which has {}",
                count_of(given, "index", "indices"), out.describe(base.value),
                count_of(rank, "axis", "axes"));
  }
  const Operand absent{Absent{}, out.span};
  subscripts.insert(subscripts.end(), rank - given, {Kind::range, out.span, absent, absent});
}

Number position(Emitter& out, const Operand& operand, ScalarType type) {
  return saturate(out, expect_integer(out, operand, "an index"), type);
}

Number expect_index_tile(const Emitter& out, const Operand& operand) {
  const Number indices = expect_integer_tile(out, operand, "an index");
  if (indices.shape().size() == 1) return indices;
  throw error("index-tile-rank", operand.span,
              "a tile that indexes must have one axis, but this is {}", out.describe(indices))
      .note(
          "each index acts on its own axis, as in `x[rows, columns]`; to read any elements, use "
          "`map(|i| x[i], t)`");
}

Number clamped(Emitter& out, const Operand& bound, const Number& low, const Number& high) {
  return compute(out, Min, {compute(out, Max, {position(out, bound, low.type()), low}), high});
}

// The start and the length of `a:b` on an axis.
std::pair<Number, Number> clamp_range(Emitter& out, const Subscript& range, const Number& extent) {
  const Number zero = Scalar{extent.type(), 0};
  const Number start = range.first.is_given() ? clamped(out, range.first, zero, extent) : zero;
  const Number stop = range.second.is_given() ? clamped(out, range.second, start, extent) : extent;
  return {start, start == zero ? stop : compute(out, Sub, {stop, start})};
}

// The start and the length of a part of a tile or an array.
std::pair<Number, int64_t> known_part(Emitter& out, const Subscript& subscript, int64_t size) {
  if (subscript.kind == Kind::window)
    return {position(out, subscript.first, ScalarType::I32), known_size(out, subscript.second)};
  const auto [start, length] = clamp_range(out, subscript, Scalar::from_int(ScalarType::I32, size));
  if (!length.is_known()) {
    throw not_compile_time(out, length, subscript.span, "the length of this part")
        .note("`start +: length` takes a run-time start");
  }
  return {start, known_size(out, {length, subscript.span})};
}

View::Side side_for(Emitter& out, const Subscript& subscript, const View::Axis& axis) {
  const ScalarType type = out.kernel.index_type;
  if (subscript.kind == Kind::window)
    return {position(out, subscript.first, type), known_size(out, subscript.second)};
  if (gathers(subscript)) {
    const Number indices = saturate(out, expect_index_tile(out, subscript.first), type);
    return {out.index(0), indices.shape()[0], indices};
  }
  if (!axis.extent.is_known()) {
    throw not_compile_time(out, axis.extent, subscript.span,
                           "the size of each axis that a window keeps")
        .note("or give this axis a length too: `0 +: 64`");
  }
  return {out.index(0), known_size(out, {axis.extent, subscript.span})};
}

View index_tensor(Emitter& out, const View& tensor, const Subscripts& subscripts) {
  const bool is_window = std::ranges::any_of(
      subscripts, [](const Subscript& s) { return s.kind == Kind::window || gathers(s); });
  View result = tensor;
  result.axes.clear();
  auto next = tensor.axes.begin();
  for (const Subscript& subscript : subscripts) {
    View::Axis axis = subscript.kind == Kind::new_axis
                          ? View::Axis{out.index(0), out.index(1), Scalar{ScalarType::I64, 0}}
                          : *next++;
    if (picks(subscript)) {
      pick(result, axis, position(out, subscript.first, out.kernel.index_type));
      continue;
    }
    if (subscript.kind == Kind::range) {
      const auto [start, length] = clamp_range(out, subscript, axis.extent);
      axis = {offset_by(out, axis.start, start), length, axis.stride};
    }
    result.axes.push_back(axis);
    if (is_window) result.sides.push_back(side_for(out, subscript, axis));
  }
  if (is_window) known_shape(out, {Array{result.shape()}, out.span});
  return result;
}

// An element must be inside both the window and its tensor.
View index_window(Emitter& out, const View& window, const Subscripts& subscripts) {
  if (!std::ranges::all_of(subscripts, picks)) {
    throw error("window-of-window", out.span, "a window can be indexed only down to one element")
        .note("index its tensor instead, or the tile that `load` gives");
  }
  View element{window.buffer, window.element, window.permission, window.declared, window.picks};
  for (size_t axis = 0; axis < subscripts.size(); ++axis) {
    const View::Side& side = window.sides[axis];
    Number offset = position(out, subscripts[axis].first, out.kernel.index_type);
    element.picks.push_back({offset, out.index(side.length), Scalar{ScalarType::I64, 0}});
    if (side.indices)
      offset =
          out.value(ir::OpKind::Extract, {*side.indices, saturate(out, offset, ScalarType::I32)},
                    {out.kernel.index_type});
    pick(element, window.axes[axis], offset_by(out, side.origin, offset));
  }
  return element;
}

Number extract(Emitter& out, const Number& tile, const Subscripts& subscripts) {
  Numbers operands{tile};
  for (const Subscript& subscript : subscripts)
    operands.push_back(position(out, subscript.first, ScalarType::I32));
  return out.value(ir::OpKind::Extract, operands, {tile.type()});
}

Number index_tile(Emitter& out, Number tile, const Subscripts& subscripts) {
  if (std::ranges::all_of(subscripts, picks)) return extract(out, tile, subscripts);
  Numbers origin;
  Shape part;
  Shape result;
  for (const Subscript& subscript : subscripts) {
    const int axis = static_cast<int>(origin.size());
    if (subscript.kind == Kind::new_axis) {
      result.push_back(1);
    } else if (picks(subscript)) {
      origin.push_back(position(out, subscript.first, ScalarType::I32));
      part.push_back(1);
    } else if (gathers(subscript)) {
      const Number indices = expect_index_tile(out, subscript.first);
      Shape shape = tile.shape();
      shape[axis] = indices.shape()[0];
      tile =
          gather(out, tile, spread_along(out, indices, shape, axis), axis, Scalar{tile.type(), 0});
      origin.push_back(Number::integer(0));
      result.push_back(part.emplace_back(shape[axis]));
    } else {
      const auto [start, length] = known_part(out, subscript, tile.shape()[axis]);
      origin.push_back(start);
      result.push_back(part.emplace_back(length));
    }
  }
  known_shape(out, {Array{literals_of(result)}, out.span});
  return reshape(out, slice(out, tile, origin, part), result);
}

// Whether an i32 is from 0 to length - 1.
Number is_below(Emitter& out, const Number& index, int64_t length) {
  return compute(out, Lt, {cast(out, index, ScalarType::U32), Number::integer(length)});
}

// An element of an array of literals is still untyped, so that an f64 gets all of its digits.
Number element_at(Emitter& out, const Array& array, const Number& index) {
  const int64_t length = std::ssize(array.elements);
  const ScalarType type = length == 0 ? ScalarType::I32 : array.elements[0].type();
  Number zero = Scalar{type, 0};
  if (length > 0 && array.elements[0].is_of_literals()) zero = Literal{.is_float = is_float(type)};
  if (length > 0 && array.elements[0].is_settled()) zero = settle(zero, out.span);
  if (const auto known = index.known_integer(); known || length == 0)
    return known >= 0 && known < length ? array.elements[*known] : zero;
  // Each bit of the index halves the candidates.
  Numbers candidates = array.elements;
  for (int64_t bit = 1; bit < length; bit *= 2) {
    const Number is_set =
        compute(out, Ne, {compute(out, And, {index, Number::integer(bit)}), Number::integer(0)});
    Numbers halved;
    for (size_t i = 0; i < candidates.size(); i += 2) {
      halved.push_back(i + 1 == candidates.size()
                           ? candidates[i]
                           : compute(out, Select, {is_set, candidates[i + 1], candidates[i]}));
    }
    candidates = std::move(halved);
  }
  return compute(out, Select, {is_below(out, index, length), candidates[0], zero});
}

Value index_array(Emitter& out, const Array& array, const Subscripts& subscripts) {
  if (subscripts.size() > 1) throw error("bad-rank", out.span, "an array has exactly one axis");
  const Subscript& subscript = subscripts[0];
  if (subscript.kind == Kind::single)
    return element_at(out, array, position(out, subscript.first, ScalarType::I32));
  const auto [start, length] = known_part(out, subscript, std::ssize(array.elements));
  if (length > kMaxArrayLength)
    throw error("array-length", subscript.span, "an array may have at most {} elements, not {}",
                kMaxArrayLength, length);
  out.spend(length);
  Numbers elements;
  for (int64_t i = 0; i < length; ++i)
    elements.push_back(element_at(out, array, compute(out, Add, {start, Number::integer(i)})));
  return Array{unify(out, std::move(elements))};
}

}  // namespace

Value index_value(Emitter& out, const Operand& base, Subscripts subscripts) {
  if (const auto* view = base.as<View>()) {
    complete(out, base, subscripts, view->axes.size());
    return view->is_window() ? index_window(out, *view, subscripts)
                             : index_tensor(out, *view, subscripts);
  }
  if (const auto* array = base.as<Array>()) {
    complete(out, base, subscripts, 1);
    return index_array(out, *array, subscripts);
  }
  if (is_tile(base.value)) {
    complete(out, base, subscripts, base.as<Number>()->shape().size());
    return index_tile(out, *base.as<Number>(), subscripts);
  }
  CompileError failure =
      error("not-indexable", base.span, "{} cannot be indexed", out.describe(base.value));
  if (base.as<Tuple>()) failure.note("a tuple is read by destructuring: `let (a, b) = pair;`");
  throw CompileError(failure);
}

void check_indices(Emitter& out, const Operand& base, const Subscripts& subscripts) {
  if (!out.checks_indices || base.as<View>() || !std::ranges::all_of(subscripts, picks)) return;
  const auto* array = base.as<Array>();
  const Shape shape = array ? Shape{std::ssize(array->elements)} : base.as<Number>()->shape();
  if (subscripts.size() != shape.size()) return;
  const bool can_assert = !out.kernel.is_pipeline &&
                          (out.body == Emitter::Body::Kernel || out.body == Emitter::Body::Map);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const Restore span(out.span, subscripts[axis].span);
    const Restore effects(out.effects, out.effects);
    const Number valid =
        is_below(out, position(out, subscripts[axis].first, ScalarType::I32), shape[axis]);
    const std::string message = fmt::format("the index `{}` is out of range for {}",
                                            out.span.text(), out.describe(base.value));
    if (valid.is_false() && array) {
      // An op would make a compile-time value a run-time one.
      out.diagnostics.warning("index-out-of-range", out.span, message);
    } else if (!valid.is_true() && can_assert) {
      out.add(ir::OpKind::Assert, {valid}, {}, message);
    }
  }
}

Array with_element(Emitter& out, Array array, const Operand& index, const Operand& element) {
  const Number at = position(out, index, ScalarType::I32);
  const Number like = array.elements.empty() ? Scalar{ScalarType::I32, 0} : array.elements[0];
  Number value =
      coerce_like(out, expect_scalar(out, element, "an array's element"), like, element.span);
  value.assigned_at = out.steps;
  if (const auto known = at.known_integer()) {
    if (*known >= 0 && *known < std::ssize(array.elements)) array.elements[*known] = value;
    return array;
  }
  for (int64_t i = 0; i < std::ssize(array.elements); ++i) {
    array.elements[i] = compute(
        out, Select, {compute(out, Eq, {at, Number::integer(i)}), value, array.elements[i]});
  }
  return array;
}

}  // namespace tile::check
