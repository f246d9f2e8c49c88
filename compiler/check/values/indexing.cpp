#include "compiler/check/values/indexing.h"

#include <algorithm>

#include "compiler/check/limits.h"
#include "compiler/check/restore.h"
#include "compiler/check/values/arithmetic.h"
#include "compiler/check/values/arrays.h"
#include "compiler/check/values/conversions.h"
#include "compiler/check/values/expect.h"
#include "compiler/check/values/structure.h"
#include "compiler/check/values/tiles.h"
#include "compiler/check/values/views.h"
#include "compiler/ir/rows.h"
#include "compiler/layout/rounding.h"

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

int64_t known_step(const Emitter& out, const Subscript& subscript) {
  return subscript.step.is_given() ? known_size(out, subscript.step) : 1;
}

View::Axis with_step(Emitter& out, View& view, const View::Axis& axis, const Operand& given) {
  const Number step = position(out, given, out.kernel.index_type);
  out.require(compute(out, Gt, {step, Number::integer(0)}), "bad-step",
              "a slice's step must be positive");
  if (axis.start.known_integer() != 0)
    view.picks.push_back({axis.start, std::nullopt, axis.stride});
  const Number rest = compute(out, Min, {compute(out, Rem, {axis.extent, step}), out.index(1)});
  return {out.index(0), compute(out, Add, {compute(out, Div, {axis.extent, step}), rest}),
          compute(out, Mul, {axis.stride, cast(out, step, ScalarType::I64)})};
}

View::Side side_for(Emitter& out, const Subscript& subscript, const View::Axis& axis) {
  const ScalarType type = out.kernel.index_type;
  if (subscript.kind == Kind::window)
    return {position(out, subscript.first, type), tile_length(out, subscript.second)};
  if (gathers(subscript)) {
    const Number indices = saturate(out, expect_index_tile(out, subscript.first), type);
    return {out.index(0), indices.shape()[0], indices};
  }
  if (!axis.extent.is_known() && !is_size(axis.extent)) {
    throw not_compile_time(out, axis.extent, subscript.span,
                           "the size of each axis that a window keeps")
        .note("or give this axis a length too: `0 +: 64`");
  }
  return {out.index(0), tile_length(out, {axis.extent, subscript.span})};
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
      if (subscript.step.is_given()) axis = with_step(out, result, axis, subscript.step);
    }
    result.axes.push_back(axis);
    if (is_window) result.sides.push_back(side_for(out, subscript, axis));
  }
  if (is_window) tile_shape(out, {Array{shape_of(out, result)}, out.span});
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
    const Number length =
        ir::is_row_length(side.length) ? out.extents_of({side.length})[0] : out.index(side.length);
    element.picks.push_back({offset, length, Scalar{ScalarType::I64, 0}});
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

bool takes_all(const Subscript& subscript) {
  return subscript.kind == Kind::range && !subscript.first.is_given() &&
         !subscript.second.is_given() && !subscript.step.is_given();
}

// The shape with that axis cut into `count` runs of `step`.
Shape in_runs(Shape shape, int axis, int64_t count, int64_t step) {
  shape[axis] = step;
  shape.insert(shape.begin() + axis, count);
  return shape;
}

Shape with_length(Shape shape, int axis, int64_t length) {
  shape[axis] = length;
  return shape;
}

// `count` elements along the axis, `step` apart.
Number every_nth(Emitter& out, const Number& tile, int axis, const Number& start, int64_t count,
                 int64_t step) {
  const Shape& shape = tile.shape();
  expect_fixed(out, shape, out.span, "a slice with a step");
  Numbers origin(shape.size(), Number::integer(0));
  origin[axis] = start;
  const Number runs = reshape(out, slice(out, tile, origin, with_length(shape, axis, count * step)),
                              in_runs(shape, axis, count, step));
  const Number firsts = slice(out, runs, Numbers(shape.size() + 1, Number::integer(0)),
                              in_runs(shape, axis, count, 1));
  return reshape(out, firsts, with_length(shape, axis, count));
}

// Each element `step` times along the axis.
Number repeated(Emitter& out, const Number& tile, int axis, int64_t step) {
  const Shape& shape = tile.shape();
  const Number runs = broadcast(out, reshape(out, tile, in_runs(shape, axis, shape[axis], 1)),
                                in_runs(shape, axis, shape[axis], step));
  return reshape(out, runs, with_length(shape, axis, shape[axis] * step));
}

Number index_tile(Emitter& out, Number tile, const Subscripts& subscripts) {
  auto length = tile.shape().begin();
  for (const Subscript& subscript : subscripts) {
    if (subscript.kind != Kind::new_axis && !takes_all(subscript))
      expect_fixed(out, {*length}, subscript.span, "indexing");
    length += subscript.kind == Kind::new_axis ? 0 : 1;
  }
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
    } else if (takes_all(subscript)) {
      origin.push_back(Number::integer(0));
      result.push_back(part.emplace_back(tile.shape()[axis]));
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
      const int64_t step = std::min(known_step(out, subscript), length);
      result.push_back(part.emplace_back(ceil_div(length, step)));
      origin.push_back(step == 1 ? start : Number::integer(0));
      if (step > 1) tile = every_nth(out, tile, axis, start, part.back(), step);
    }
  }
  tile_shape(out, {Array{out.extents_of(result)}, out.span});
  return reshape(out, slice(out, tile, origin, part), result);
}

// Whether an i32 is from 0 to length - 1.
Number is_below(Emitter& out, const Number& index, int64_t length) {
  return compute(out, Lt, {cast(out, index, ScalarType::U32), Number::integer(length)});
}

// An element of an array of literals is still untyped, so that an f64 gets all of its digits.
Number element_at(Emitter& out, const Numbers& elements, const Number& index) {
  const int64_t length = std::ssize(elements);
  const ScalarType type = length == 0 ? ScalarType::I32 : elements[0].type();
  Number zero = Scalar{type, 0};
  if (length > 0 && elements[0].is_of_literals()) zero = Literal{.is_float = is_float(type)};
  if (length > 0 && elements[0].is_settled()) zero = settle(zero, out.span);
  if (const auto known = index.known_integer(); known || length == 0)
    return known >= 0 && known < length ? elements[*known] : zero;
  // Each bit of the index halves the candidates.
  Numbers candidates = elements;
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

// The positions that a subscript takes along an axis of an array.
Numbers positions_along(Emitter& out, const Subscript& subscript, int64_t size) {
  if (subscript.kind == Kind::single) return {position(out, subscript.first, ScalarType::I32)};
  if (takes_all(subscript) && size == 0) return {};
  const auto [start, length] = known_part(out, subscript, size);
  if (length > kMaxArrayLength)
    throw error("array-length", subscript.span, "an array may have at most {} elements, not {}",
                kMaxArrayLength, length);
  out.spend(length);
  Numbers positions;
  for (int64_t i = 0; i < length; i += known_step(out, subscript))
    positions.push_back(compute(out, Add, {start, Number::integer(i)}));
  return positions;
}

// For each axis of the array, the positions taken; and the shape of that part.
std::pair<std::vector<Numbers>, Shape> part_of(Emitter& out, const Array& array,
                                               const Subscripts& subscripts) {
  const Shape whole = array.shape();
  std::vector<Numbers> positions;
  Shape shape;
  for (const Subscript& subscript : subscripts) {
    if (subscript.kind != Kind::new_axis)
      positions.push_back(positions_along(out, subscript, whole[positions.size()]));
    if (subscript.kind != Kind::single)
      shape.push_back(subscript.kind == Kind::new_axis ? 1 : std::ssize(positions.back()));
    check_array_shape(out, shape);
  }
  return {positions, shape};
}

Value index_array(Emitter& out, const Array& array, const Subscripts& subscripts) {
  const auto [positions, shape] = part_of(out, array, subscripts);
  const auto taken = [&](const Array& from, int axis) {
    return change_lines(from, axis, std::ssize(positions[axis]), [&](const Numbers& line) {
      Numbers elements;
      for (const Number& at : positions[axis]) elements.push_back(element_at(out, line, at));
      return elements;
    });
  };
  Array part = taken(array, 0);
  for (int axis = 1; axis < std::ssize(positions); ++axis) part = taken(part, axis);
  return make_array(out, shape, std::move(part.elements));
}

class ArrayWriter {
 public:
  ArrayWriter(Emitter& out, Array array, std::vector<Numbers> positions, Numbers values)
      : out_(out),
        array_(std::move(array)),
        shape_(array_.shape()),
        positions_(std::move(positions)),
        values_(std::move(values)) {}

  Array write() {
    write(0, 0, 0, Number::boolean(true));
    return std::move(array_);
  }

 private:
  // `place` and `value` count in row-major order along the axes so far.
  void write(size_t axis, int64_t place, int64_t value, const Number& condition) {
    if (axis == shape_.size()) {
      Number& element = array_.elements[place];
      element = condition.is_true() ? values_[value]
                                    : compute(out_, Select, {condition, values_[value], element});
      return;
    }
    for (int64_t i = 0; i < std::ssize(positions_[axis]); ++i) {
      const Number& at = positions_[axis][i];
      const auto descend = [&](int64_t k, const Number& matches) {
        write(axis + 1, place * shape_[axis] + k, value * std::ssize(positions_[axis]) + i,
              both(out_, condition, matches));
      };
      if (const auto known = at.known_integer()) {
        if (*known >= 0 && *known < shape_[axis]) descend(*known, Number::boolean(true));
        continue;
      }
      for (int64_t k = 0; k < shape_[axis]; ++k)
        descend(k, compute(out_, Eq, {at, Number::integer(k)}));
    }
  }

  Emitter& out_;
  Array array_;
  Shape shape_;
  std::vector<Numbers> positions_;
  Numbers values_;
};

Array array_with_part(Emitter& out, const Array& array, const Subscripts& subscripts,
                      const Operand& part) {
  auto [positions, shape] = part_of(out, array, subscripts);
  if (shape.empty() && !array.holds_tiles()) expect_scalar(out, part, "an array's element");
  if (!part.as<Array>() && (!part.as<Number>() || (is_tile(part.value) && !array.holds_tiles())))
    throw wrong_kind(out, part, "a part of an array", "a scalar or an array");
  const Number like = array.elements.empty() ? Scalar{ScalarType::I32, 0} : array.elements[0];
  Numbers values = elements_for(part, shape);
  for (Number& value : values) {
    value = coerce_like(out, value, like, part.span);
    if (value.shape() != like.shape()) value = broadcast(out, value, like.shape());
    value.assigned_at = out.steps;
  }
  return ArrayWriter(out, array, std::move(positions), std::move(values)).write();
}

Number tile_with_part(Emitter& out, const Number& tile, const Subscripts& subscripts,
                      const Operand& part) {
  expect_fixed(out, tile.shape(), out.span, "assigning a part");
  const Shape& whole = tile.shape();
  Number is_replaced = Number::boolean(true);
  Shape shape;    // Of the part.
  Shape lengths;  // The same, with 1 where an index picks.
  Shape steps;
  Shape spread;  // And with the tile's lengths elsewhere.
  Numbers origin;
  for (const Subscript& subscript : subscripts) {
    if (subscript.kind == Kind::new_axis || gathers(subscript))
      throw error("not-assignable", subscript.span,
                  "a tile's part is assigned by indices and slices");
    const int axis = static_cast<int>(lengths.size());
    const auto [start, length] =
        picks(subscript) ? std::pair(position(out, subscript.first, ScalarType::I32), int64_t{1})
                         : known_part(out, subscript, whole[axis]);
    const int64_t step = steps.emplace_back(std::min(known_step(out, subscript), length));
    lengths.push_back(ceil_div(length, step));
    if (!picks(subscript)) shape.push_back(lengths.back());
    spread.push_back(picks(subscript) ? 1 : whole[axis]);
    origin.push_back(picks(subscript) ? Scalar{ScalarType::I32, 0} : compute(out, Neg, {start}));
    if (takes_all(subscript)) continue;
    const Number offset = compute(out, Sub, {iota(out, whole, axis), start});
    is_replaced = both(out, is_replaced, is_below(out, offset, length));
    if (step > 1) {
      const Number rest = compute(out, Rem, {offset, Number::integer(step)});
      is_replaced = both(out, is_replaced, compute(out, Eq, {rest, Number::integer(0)}));
    }
  }
  Number value =
      coerce(out,
             shape.empty() ? expect_scalar(out, part, "a tile's element")
                           : expect<Number>(out, part, "a part of a tile", "a scalar or a tile"),
             tile.type(), part.span);
  if (value.is_tile()) {
    value = reshape(out, broadcast(out, value, shape), lengths);
    for (int axis = 0; axis < std::ssize(steps); ++axis) {
      if (steps[axis] > 1) value = repeated(out, value, axis, steps[axis]);
    }
    value = slice(out, value, origin, spread);
  }
  return compute(out, Select, {is_replaced, value, tile});
}

size_t member_at(const Emitter& out, const Tuple& tuple, const Subscripts& subscripts) {
  if (subscripts.size() != 1 || !picks(subscripts[0]))
    throw error("not-indexable", out.span, "a tuple takes one index, as in `pair[0]`");
  const int64_t index = known_integer(out, subscripts[0].first, "a tuple's index");
  if (index >= 0 && index < std::ssize(tuple.members)) return index;
  throw error("not-indexable", subscripts[0].span, "this tuple has {}, and so no member {}",
              count_of(tuple.members.size(), "member"), index);
}

}  // namespace

Value index_value(Emitter& out, const Operand& base, Subscripts subscripts) {
  if (const auto* view = base.as<View>()) {
    complete(out, base, subscripts, view->axes.size());
    return view->is_window() ? index_window(out, *view, subscripts)
                             : index_tensor(out, *view, subscripts);
  }
  if (const auto* array = base.as<Array>()) {
    complete(out, base, subscripts, array->shape().size());
    return index_array(out, *array, subscripts);
  }
  if (is_tile(base.value)) {
    complete(out, base, subscripts, base.as<Number>()->shape().size());
    return index_tile(out, *base.as<Number>(), subscripts);
  }
  if (base.as<Struct>())
    return each_member(
        base, [&](const Operand& field, size_t) { return index_value(out, field, subscripts); });
  if (const auto* tuple = base.as<Tuple>())
    return tuple->members[member_at(out, *tuple, subscripts)];
  CompileError failure =
      error("not-indexable", base.span, "{} cannot be indexed", out.describe(base.value));
  if (base.as<None>())
    failure.note("an optional tensor is used under a test such as `if bias != none { ... }`");
  throw CompileError(failure);
}

void check_indices(Emitter& out, const Operand& base, const Subscripts& subscripts) {
  if (!out.checks_indices || base.as<View>() || as_aggregate(base.value) ||
      !std::ranges::all_of(subscripts, picks))
    return;
  const auto* array = base.as<Array>();
  const Shape shape = array ? array->shape() : base.as<Number>()->shape();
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

Value with_part(Emitter& out, const Operand& base, Subscripts subscripts, const Operand& part) {
  if (const auto* array = base.as<Array>()) {
    complete(out, base, subscripts, array->shape().size());
    return array_with_part(out, *array, subscripts, part);
  }
  if (is_tile(base.value)) {
    complete(out, base, subscripts, base.as<Number>()->shape().size());
    return conform_to_variable(
        out, {tile_with_part(out, *base.as<Number>(), subscripts, part), part.span}, base.value);
  }
  const Value old = index_value(out, base, subscripts);
  const Value conformed = conform_to_variable(out, part, old);
  const bool is_struct = base.value.is<Struct>();
  const size_t chosen = is_struct ? 0 : member_at(out, *base.as<Tuple>(), subscripts);
  return each_member(base, [&](const Operand& member, size_t i) {
    if (is_struct)
      return with_part(out, member, subscripts, {conformed.as<Struct>()->members[i], part.span});
    return i == chosen ? as_assigned(out, conformed) : member.value;
  });
}

std::pair<std::vector<View>, Shape> elements_of(Emitter& out, const Operand& view) {
  if (view.as<View>()->axes.empty()) return {{*view.as<View>()}, {}};
  Shape shape;
  double count = 1;
  for (const Number& extent : shape_of(out, *view.as<View>())) {
    shape.push_back(known_integer(out, {extent, view.span}, "the shape of an array"));
    count *= static_cast<double>(shape.back());
  }
  if (count > kMaxArrayLength)
    throw error("array-length", view.span, "an array may have at most {} elements, not {:.0f}",
                kMaxArrayLength, count);
  std::vector<View> elements;
  for (int64_t flat = 0; flat < element_count(shape); ++flat) {
    Subscripts indices;
    int64_t rest = flat;
    for (size_t axis = shape.size(); axis-- > 0; rest /= shape[axis])
      indices.insert(indices.begin(), {Kind::single,
                                       view.span,
                                       {Number::integer(rest % shape[axis]), view.span},
                                       {Absent{}, view.span}});
    elements.push_back(*index_value(out, view, indices).as<View>());
  }
  return {elements, shape};
}

}  // namespace tile::check
