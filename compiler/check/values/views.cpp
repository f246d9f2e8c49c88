#include "compiler/check/values/views.h"

#include <algorithm>

#include "compiler/check/restore.h"
#include "compiler/check/values/arithmetic.h"
#include "compiler/check/values/conversions.h"
#include "compiler/check/values/expect.h"
#include "compiler/check/values/tiles.h"

namespace tile::check {
namespace {

using enum ScalarOp;
using Axes = std::span<const View::Axis>;

constexpr ScalarType kWide = ScalarType::I64;

// Makes the axis's start a position of the view.
void pick_start(View& view, const View::Axis& axis) {
  if (axis.start.known_integer() != 0)
    view.picks.push_back({axis.start, std::nullopt, axis.stride});
}

Number in_range(Emitter& out, const Number& position, const Number& extent) {
  const Number not_negative = compute(out, Ge, {position, Number::integer(0)});
  return both(out, not_negative, compute(out, Lt, {position, extent}));
}

Number gathered_positions(Emitter& out, const View& window, int axis) {
  const View::Side& side = window.sides[axis];
  return spread_along(out, offset_by(out, *side.indices, side.origin), window.lengths(), axis);
}

Number wide_product(Emitter& out, const Number& a, const Number& b) {
  if (a.known_integer() == 1) return cast(out, b, kWide);
  return compute(out, Mul, {cast(out, a, kWide), cast(out, b, kWide)});
}

Number either(Emitter& out, const Number& a, const Number& b) {
  if (a.is_false() || b.is_true()) return b;
  return b.is_false() || a.is_true() ? a : compute(out, Or, {a, b});
}

Number is_single(Emitter& out, const Number& extent) {
  return compute(out, Le, {extent, Number::integer(1)});
}

// Sets the strides of `to`, which has the elements of `from` in the same order.
void restride(Emitter& out, Axes from, std::span<View::Axis> to) {
  Number count = Scalar::from_int(kWide, 1);
  // The merged axes have the stride of the last one that is longer than 1.
  Number stride = Scalar::from_int(kWide, 0);
  Number all_ones = Number::boolean(true);
  for (size_t i = from.size(); i-- > 0;) {
    const View::Axis& outer = from[i];
    if (all_ones.is_true()) {
      stride = outer.stride;
    } else {
      const Number is_free = either(out, is_single(out, count), is_single(out, outer.extent));
      const Number continues = compute(out, Eq, {outer.stride, wide_product(out, count, stride)});
      out.require(either(out, is_free, continues), "cannot-reshape",
                  "the tensor cannot be reshaped: the axes to merge are not contiguous in memory");
      if (!all_ones.is_false()) stride = compute(out, Select, {all_ones, outer.stride, stride});
    }
    all_ones = both(out, all_ones, compute(out, Eq, {outer.extent, Number::integer(1)}));
    count = wide_product(out, count, outer.extent);
  }
  Number new_count = Scalar::from_int(kWide, 1);
  Number valid = Number::boolean(true);
  for (size_t i = to.size(); i-- > 0;) {
    to[i].stride = wide_product(out, new_count, stride);
    new_count = wide_product(out, new_count, to[i].extent);
    valid = both(out, valid, compute(out, Ge, {to[i].extent, Number::integer(0)}));
  }
  out.require(both(out, valid, compute(out, Eq, {count, new_count})), "cannot-reshape",
              "the tensor cannot be reshaped: the new shape has another number of elements");
}

// How many leading axes of each are sure to hold the same elements, if some are.
std::optional<std::pair<size_t, size_t>> leading_group(Axes from, Axes to) {
  if (from.empty() || to.empty()) return std::nullopt;
  if (same_extent(from[0].extent, to[0].extent)) return std::pair(1, 1);
  size_t i = 0;
  size_t j = 0;
  for (double have = 1, want = 1; i == 0 || j == 0 || have != want;) {
    const bool take_from = i == 0 || (j > 0 && have < want);
    if (take_from ? i == from.size() : j == to.size()) return std::nullopt;
    const auto extent = (take_from ? from[i++] : to[j++]).extent.known_integer();
    if (!extent) return std::nullopt;
    (take_from ? have : want) *= static_cast<double>(*extent);
  }
  return std::pair(i, j);
}

Number is_multiple(Emitter& out, const Number& number, int64_t factor) {
  return compute(out, Eq,
                 {compute(out, Rem, {number, Number::integer(factor)}), Number::integer(0)});
}

void require_aligned(Emitter& out, const View& tensor, int bytes) {
  Number aligned = Number::boolean(true);
  if (!out.kernel.buffers[tensor.buffer].is_shared())
    aligned = is_multiple(out, out.value(ir::OpKind::Address, {}, {kWide}, tensor.buffer), bytes);
  for (const View::Pick& pick : tensor.picks) {
    aligned =
        both(out, aligned,
             is_multiple(out,
                         pick.position.is_known() ? wide_product(out, pick.position, pick.stride)
                                                  : pick.stride,
                         bytes));
  }
  for (const View::Axis& axis : Axes(tensor.axes).first(tensor.axes.size() - 1))
    aligned = both(out, aligned, is_multiple(out, axis.stride, bytes));
  out.require(
      aligned, "cannot-bitcast",
      fmt::format("the tensor cannot be bitcast: its rows must start at multiples of {} bytes",
                  bytes));
}

}  // namespace

Number expect_extent(Emitter& out, const Operand& operand) {
  const Restore span(out.span, operand.span);
  const Number given = expect_integer(out, operand, "an extent");
  if (given.known_integer() && *given.known_integer() < 0)
    throw error("bad-extent", operand.span, "an extent cannot be negative, but this is {}",
                to_string(given));
  const Number extent = saturate(out, given, out.kernel.index_type);
  if (given.literal() || !widens(given.type(), out.kernel.index_type)) {
    const Number fits = given.is_known()
                            ? Number::boolean(given.known_integer() == extent.known_integer())
                            : compute(out, ScalarOp::Eq, {given, cast(out, extent, given.type())});
    out.require(fits, "bad-extent",
                "this extent does not fit an i32; add the clause `index(i64)` to the kernel");
  }
  return extent;
}

Numbers shape_of(const Emitter& out, const View& view) {
  return view.is_window() ? out.extents_of(view.lengths()) : view.extents();
}

bool same_extent(const Number& a, const Number& b) {
  return a == b || (a.known_integer() && a.known_integer() == b.known_integer());
}

void pick(View& view, const View::Axis& axis, const Number& position) {
  pick_start(view, axis);
  view.picks.push_back({position, axis.extent, axis.stride});
}

View whole_window(const Emitter& out, View view, Span span) {
  if (view.is_window() || view.axes.empty()) return view;
  Operands extents;
  for (const View::Axis& axis : view.axes) {
    if (!axis.extent.is_known() && !is_size(axis.extent)) {
      throw not_compile_time(out, axis.extent, span, "the shape of a tile")
          .note("for a part of a tensor, take a window of a fixed length: `x[start +: 128]`");
    }
    extents.push_back({axis.extent, span});
  }
  for (const int64_t length : tile_shape(out, extents, span))
    view.sides.push_back({out.index(0), length});
  return view;
}

void check_readable(const View& view, Span span) {
  if (view.permission != Permission::Out) return;
  throw error("read-of-out", span, "`{}` is an `out` tensor, which cannot be read",
              view.declared.text())
      .note(view.declared, "declare it `mut` to both read and write it");
}

void check_writable(const View& view, Span span) {
  if (view.permission != Permission::Read) return;
  throw error("write-to-read-only", span, "`{}` is read-only", view.declared.text())
      .note(view.declared,
            "declare it `out tensor<...>` to write it, or `mut tensor<...>` to read it too");
}

Value access(Emitter& out, ir::OpKind kind, const View& view, const Numbers& data,
             ir::Access attribute) {
  View fixed = view;
  for (const View::Axis& axis : view.axes) pick_start(fixed, axis);
  attribute.buffer = view.buffer;
  Numbers operands;
  for (const View::Pick& pick : fixed.picks) {
    attribute.axes.push_back({.bounded = pick.extent.has_value()});
    operands.insert(operands.end(),
                    {pick.position, pick.extent.value_or(out.index(0)), pick.stride});
  }
  for (int axis = 0; axis < std::ssize(view.sides); ++axis) {
    const View::Side& side = view.sides[axis];
    attribute.axes.push_back({.tile_axis = axis, .gathered = side.indices.has_value()});
    operands.insert(operands.end(),
                    {side.indices ? gathered_positions(out, view, axis) : side.origin,
                     view.axes[axis].extent, view.axes[axis].stride});
  }
  operands.insert(operands.end(), data.begin(), data.end());
  const bool only_writes = kind == ir::OpKind::Store || attribute.atomic == ir::AtomicOp::Store;
  ir::Op& op = out.add(kind, operands,
                       std::vector(only_writes ? 0 : 1, ir::Type{view.element, view.lengths()}),
                       std::move(attribute));
  if (only_writes) return {};
  op.result()->layout = view.layout;
  return Number(op.result());
}

Number load(Emitter& out, const View& view, const Number& fill) {
  return *access(out, ir::OpKind::Load, view, {fill}).as<Number>();
}

Number data_for(Emitter& out, const View& view, const Operand& operand) {
  if (!view.is_window() && is_tile(operand.value)) {
    throw error("tile-into-element", operand.span, "an element takes a scalar, but this is {}",
                out.describe(operand.value))
        .note("to write a tile, name a window: `store(y[start +: 64], t);`");
  }
  const Number given =
      expect<Number>(out, operand, "a write", view.is_window() ? "a tile or a scalar" : "a scalar");
  const Number converted = coerce(out, given, view.element, operand.span);
  const Number data = broadcast(out, converted, view.lengths());
  return view.layout ? exchange(out, data, *view.layout) : data;
}

Number inside(Emitter& out, const View& window) {
  Number result = Number::boolean(true);
  for (const View::Pick& pick : window.picks) {
    if (pick.extent) result = both(out, result, in_range(out, pick.position, *pick.extent));
  }
  for (int axis = 0; axis < std::ssize(window.sides); ++axis) {
    const View::Side& side = window.sides[axis];
    const Number positions =
        side.indices
            ? gathered_positions(out, window, axis)
            : offset_by(out, iota(out, window.lengths(), axis, out.kernel.index_type), side.origin);
    result = both(out, result, in_range(out, positions, window.axes[axis].extent));
  }
  result = broadcast(out, result, window.lengths());
  return window.layout ? exchange(out, result, *window.layout) : result;
}

bool may_leave_tensor(const View& window) {
  return !std::ranges::equal(window.sides, window.axes,
                             [](const View::Side& side, const View::Axis& axis) {
                               const auto origin = side.origin.known_integer();
                               const auto extent = axis.extent.known_integer();
                               if (!side.indices && origin == 0 && is_size(axis.extent))
                                 return side.length == row_length_of(axis.extent);
                               return !side.indices && origin && extent && *origin >= 0 &&
                                      *origin <= *extent - side.length;
                             });
}

Numbers launch_operands(Emitter& out, View tensor) {
  for (const View::Axis& axis : tensor.axes) pick_start(tensor, axis);
  Number offset = Scalar{kWide, 0};
  for (const View::Pick& pick : tensor.picks) {
    if (pick.extent) {
      out.require(in_range(out, pick.position, *pick.extent), "view-out-of-range",
                  "this tensor is picked by an index that is out of range");
    }
    offset = offset_by(out, offset, wide_product(out, pick.position, pick.stride));
  }
  Numbers operands{offset};
  for (const View::Axis& axis : tensor.axes) operands.push_back(cast(out, axis.extent, kWide));
  for (const View::Axis& axis : tensor.axes) operands.push_back(axis.stride);
  return operands;
}

// Axes that the two shapes share are set aside, so that only those which merge must be contiguous.
View reshape(Emitter& out, const View& tensor, const Numbers& extents) {
  View result = tensor;
  result.axes.clear();
  for (const View::Axis& axis : tensor.axes) pick_start(result, axis);
  for (const Number& extent : extents)
    result.axes.push_back({out.index(0), extent, Scalar{kWide, 0}});
  Axes from = tensor.axes;
  std::span<View::Axis> to = result.axes;
  while (const auto group = leading_group(from, to)) {
    restride(out, from.first(group->first), to.first(group->second));
    from = from.subspan(group->first);
    to = to.subspan(group->second);
  }
  while (!from.empty() && !to.empty() && same_extent(from.back().extent, to.back().extent)) {
    to.back().stride = from.back().stride;
    from = from.first(from.size() - 1);
    to = to.first(to.size() - 1);
  }
  restride(out, from, to);
  return result;
}

View bitcast(Emitter& out, const View& tensor, ScalarType type) {
  const int before = byte_size(tensor.element);
  const int after = byte_size(type);
  View result = tensor;
  result.element = type;
  if (before == after) return result;
  View::Axis& last = result.axes.back();
  out.require(either(out, is_single(out, last.extent),
                     compute(out, Eq, {last.stride, Number::integer(before)})),
              "cannot-bitcast",
              "the tensor cannot be bitcast: its last axis is not contiguous in memory");
  pick_start(result, last);
  if (after > before) {
    out.require(
        is_multiple(out, last.extent, after / before), "cannot-bitcast",
        fmt::format("the tensor cannot be bitcast: its last extent must be a multiple of {}",
                    after / before));
    require_aligned(out, result, after);
    last.extent = compute(out, Div, {last.extent, Number::integer(after / before)});
  } else {
    const int64_t most = Scalar::highest(out.kernel.index_type).as_int() / (before / after);
    out.require(compute(out, Le, {last.extent, Number::integer(most)}), "cannot-bitcast",
                "the tensor cannot be bitcast: its last extent would need `index(i64)`");
    last.extent = compute(out, Mul, {last.extent, Number::integer(before / after)});
  }
  last.start = out.index(0);
  last.stride = Scalar::from_int(kWide, after);
  return result;
}

}  // namespace tile::check
