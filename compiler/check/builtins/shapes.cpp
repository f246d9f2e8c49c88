// Making tiles, asking about values, and rearranging elements or bits.
#include <algorithm>
#include <array>
#include <numeric>

#include <ranges>
#include "compiler/check/builtins/builtin.h"
#include "compiler/check/values/arithmetic.h"
#include "compiler/check/values/arrays.h"
#include "compiler/check/values/conversions.h"
#include "compiler/check/values/expect.h"
#include "compiler/check/values/structure.h"
#include "compiler/check/values/tiles.h"
#include "compiler/check/values/views.h"
#include "compiler/ir/rows.h"

namespace tile::check {
namespace {

using enum ScalarOp;
using ir::OpKind;

const View* as_tensor(const Operand& operand) {
  const auto* view = operand.as<View>();
  return view && !view->is_window() ? view : nullptr;
}

Value extents(Call& call) {
  if (const auto* view = call[0].as<View>()) return Array{shape_of(call.out, *view)};
  if (const auto* layout = call[0].as<Layout>()) return Array{literals_of(layout->shape())};
  if (const auto* array = call[0].as<Array>()) return Array{literals_of(array->shape())};
  return Array{
      call.out.extents_of(expect<Number>(call.out, call[0], call.what,
                                         "a tile, a tensor, a window, an array or a layout")
                              .shape())};
}

Value dtype(Call& call) {
  if (const auto type = element_type(call[0].value)) return *type;
  throw wrong_kind(call.out, call[0], call.what,
                   "a scalar, a tile, a tensor, a window or an array");
}

// These let the library check its arguments.
Value type_widens(Call& call) {
  return Number::boolean(widens(*call[0].as<ScalarType>(), *call[1].as<ScalarType>()));
}

Value is_absent(Call& call) { return Number::boolean(!call[0].is_given()); }
Value is_aggregate(Call& call) { return Number::boolean(as_aggregate(call[0].value) != nullptr); }
Value is_array(Call& call) { return Number::boolean(call[0].value.is<Array>()); }
Value on_each_member(Call& call) {
  return each_member(call[1],
                     [&](const Operand& member, size_t) { return call.invoke(call[0], {member}); });
}
Value is_size_alone(Call& call) {
  return Number::boolean(call[0].as<Number>() && is_size(*call[0].as<Number>()));
}
Value is_literal(Call& call) {
  return Number::boolean(call[0].as<Number>() && call[0].as<Number>()->literal());
}
Value type_argument(Call& call) {
  return expect<ScalarType>(call.out, call[0], "the first argument", "a type such as `f32`");
}
Value tile_argument(Call& call) { return expect_tile(call.out, call[0], call.what); }

Value known_argument(Call& call) {
  const std::string& what = *call[1].as<std::string>();
  const Number number = expect_scalar(call.out, call[0], what);
  if (!number.is_known()) throw not_compile_time(call.out, number, call[0].span, what);
  return number;
}

Value selected(const Call& call, const Operand& yes, const Operand& no) {
  if (have_same_members(yes.value, no.value)) {
    const bool names_struct = no.as<Struct>() && no.as<Struct>()->type.function;
    return each_member(names_struct ? no : yes, [&](const Operand&, size_t i) {
      return selected(call, {as_aggregate(yes.value)->members[i], yes.span},
                      {as_aggregate(no.value)->members[i], no.span});
    });
  }
  const auto* condition = call[0].as<Number>();
  const bool has_numbers = yes.as<Number>() || yes.as<Array>() || no.as<Number>() || no.as<Array>();
  if (!has_numbers && condition && (condition->is_true() || condition->is_false()))
    return (condition->is_true() ? yes : no).value;
  return apply(call.out, Select, {call[0], yes, no}, call.what);
}

Value where(Call& call) { return selected(call, call[1], call[2]); }

Value indices(Call& call) {
  const Shape shape = tile_shape(call.out, call[0]);
  return iota(call.out, shape, known_axis(call.out, call[1], shape.size()));
}

// A shape operation goes through a tuple or a struct to the tiles and views in it, past its arrays.
template <Value (*run)(Call&), bool takes_scalars = false>
Value through_aggregates(Call& call) {
  const std::function<Value(const Operand&, size_t)> on_member = [&](const Operand& member,
                                                                     size_t) {
    if (as_aggregate(member.value)) return each_member(member, on_member);
    const auto on = [&](const Value& value) {
      Call of_one = call;
      of_one.arguments[0].value = value;
      return run(of_one);
    };
    const auto* array = member.as<Array>();
    if (!array || !(takes_scalars || array->holds_tiles())) return on(member.value);
    return transform(member.value, [&](const Number& element, Role) {
      return *on(element).template as<Number>();
    });
  };
  return as_aggregate(call[0].value) ? each_member(call[0], on_member) : run(call);
}

Value broadcast_to(Call& call) {
  if (call[0].as<Array>()) {
    const Shape shape = known_shape(call.out, call[1]);
    check_array_shape(call.out, shape);
    return make_array(call.out, shape, elements_for(call[0], shape));
  }
  const Number number = expect<Number>(call.out, call[0], call.what, "a scalar or a tile");
  const Number typed = settle(number, call.out.span).without_recipe();
  Number result = broadcast(call.out, typed, tile_shape(call.out, call[1]))
                      .with_recipe({.op = std::nullopt, .operands = {number}});
  result.is_rounded = typed.is_rounded;
  return result;
}

// The tile, which an f64 replaces with `exact` if the array that both come from is of literals.
Value standing_for(Call& call) {
  const Numbers& sources = call[2].as<Array>()->elements;
  if (!sources[0].is_of_literals()) return call[0].value;
  Number result = call[0].as<Number>()->standing_for(*call[1].as<Number>());
  for (const Number& source : sources)
    result.is_rounded |= settle(source, call.out.span).is_rounded;
  return result;
}

// The shape argument, with a -1 replaced by whatever keeps the number of elements.
Operand completed_shape(const Call& call, const Numbers& old) {
  Numbers sizes = expect_integers(call.out, call[1], "a shape");
  const auto unknown = std::ranges::find(sizes, std::optional<int64_t>(-1), &Number::known_integer);
  if (unknown == sizes.end()) return call[1];
  const auto product = [&](const Numbers& factors) {
    return std::accumulate(
        factors.begin(), factors.end(), Number::integer(1),
        [&](const Number& a, const Number& b) { return compute(call.out, Mul, {a, b}); });
  };
  *unknown = Number::integer(1);
  if (std::ranges::count(sizes, std::optional<int64_t>(-1), &Number::known_integer) > 0)
    throw error("cannot-reshape", call[1].span, "only one size can be -1");
  *unknown = compute(call.out, Div, {product(old), product(sizes)});
  return {Array{sizes}, call[1].span};
}

Shape same_count_shape(const Call& call, const Shape& old) {
  Shape shape = known_shape(call.out, completed_shape(call, literals_of(old)));
  if (element_count(shape) == element_count(old)) return shape;
  throw error("cannot-reshape", call.out.span, "the shape {} has {}, but {} has {}",
              shape_text(old), count_of(element_count(old), "element"), shape_text(shape),
              element_count(shape));
}

// Beside a run-time extent, only axes of size 1 come and go.
Shape new_shape_of_tile(const Call& call, const Shape& old) {
  const Numbers sizes = expect_integers(call.out, call[1], "a shape");
  if (ir::is_row(old) && std::ranges::all_of(sizes, [](const Number& size) {
        return is_size(size) || size.known_integer() > 0;
      })) {
    const Shape shape = tile_shape(call.out, call[1]);
    const auto is_long = std::views::filter([](int64_t length) { return length > 1; });
    if (std::ranges::equal(old | is_long, shape | is_long)) return shape;
  }
  expect_fixed(call.out, old, call[0].span, call.what);
  return same_count_shape(call, old);
}

Value reshape_any(Call& call) {
  Emitter& out = call.out;
  if (const View* tensor = as_tensor(call[0])) {
    Numbers extents = completed_shape(call, tensor->extents()).as<Array>()->elements;
    for (Number& extent : extents) extent = saturate(out, extent, out.kernel.index_type);
    return reshape(out, *tensor, extents);
  }
  if (const auto* layout = call[0].as<Layout>()) {
    const Shape shape = same_count_shape(call, layout->shape());
    if (auto result = reshape(*layout, shape)) return *result;
    throw error("cannot-reshape", out.span, "the shape {} would cut a factor of {} unevenly",
                shape_text(shape), to_string(*layout));
  }
  if (const auto* array = call[0].as<Array>())
    return make_array(out, same_count_shape(call, array->shape()), array->elements);
  if (!is_tile(call[0].value))
    throw wrong_kind(out, call[0], call.what, "a tile, a tensor or a layout");
  return reshape(out, *call[0].as<Number>(),
                 new_shape_of_tile(call, call[0].as<Number>()->shape()));
}

size_t permuted_rank(const Call& call) {
  if (const View* tensor = as_tensor(call[0])) return tensor->axes.size();
  if (const auto* array = call[0].as<Array>()) return array->shape().size();
  if (!is_tile(call[0].value)) throw wrong_kind(call.out, call[0], call.what, "a tile or a tensor");
  return call[0].as<Number>()->shape().size();
}

Value permuted(const Call& call, const ir::Axes& order) {
  if (const View* tensor = as_tensor(call[0])) {
    View view = *tensor;
    for (size_t axis = 0; axis < order.size(); ++axis) view.axes[axis] = tensor->axes[order[axis]];
    return view;
  }
  if (const auto* array = call[0].as<Array>()) return permute(call.out, *array, order);
  const Number& tile = *call[0].as<Number>();
  Shape shape;
  for (const int axis : order) shape.push_back(tile.shape()[axis]);
  return call.out.value(OpKind::Permute, {tile}, {tile.type(), shape}, order);
}

Value permute_axes(Call& call) {
  const size_t rank = permuted_rank(call);
  ir::Axes order;
  for (const Number& axis : expect_integers(call.out, call[1], call.what))
    order.push_back(known_axis(call.out, {axis, call[1].span}, rank));
  if (order.size() != rank || std::set(order.begin(), order.end()).size() != rank) {
    throw error("not-a-permutation", call[1].span, "this must name each of the {} once",
                count_of(rank, "axis", "axes"));
  }
  return permuted(call, order);
}

Value transpose(Call& call) {
  ir::Axes order(permuted_rank(call));
  std::iota(order.rbegin(), order.rend(), 0);
  return permuted(call, order);
}

Value flip(Call& call) {
  if (const auto* array = call[0].as<Array>()) {
    const int axis = known_axis(call.out, call[1], array->shape().size());
    return change_lines(*array, axis, array->shape()[axis],
                        [](const Numbers& line) { return Numbers(line.rbegin(), line.rend()); });
  }
  const Number tile = expect_tile(call.out, call[0], call.what);
  return call.out.value(OpKind::Flip, {tile}, tile.run_time()->type,
                        known_axis(call.out, call[1], tile.shape().size()));
}

Value shift(Call& call) {
  const int64_t by = known_integer(call.out, call[2], call.what);
  if (const auto* array = call[0].as<Array>()) {
    const int axis = known_axis(call.out, call[1], array->shape().size());
    const Array moved = change_lines(*array, axis, array->shape()[axis], [&](const Numbers& line) {
      Numbers elements(line.size(), Scalar{*element_type(*array), 0});
      for (int64_t i = std::max<int64_t>(by, 0); i < std::ssize(line) + std::min<int64_t>(by, 0);
           ++i)
        elements[i] = line[i - by];
      return elements;
    });
    return array->holds_tiles() ? make_array(call.out, moved.shape(), moved.elements) : moved;
  }
  const Number tile = *call[0].as<Number>();
  const int axis = known_axis(call.out, call[1], tile.shape().size());
  return shifted(call.out, tile, axis, by, tile.shape()[axis]);
}

Value unstack(Call& call) {
  Emitter& out = call.out;
  const Number tile = expect_tile(out, call[0], call.what);
  const int axis = known_axis(out, call[1], tile.shape().size());
  check_array_shape(out, {tile.shape()[axis]});
  Shape part = tile.shape();
  part[axis] = 1;
  Shape shape = part;
  shape.erase(shape.begin() + axis);
  Numbers origin(part.size(), Scalar{ScalarType::I32, 0});
  Numbers parts;
  for (int64_t i = 0; i < tile.shape()[axis]; ++i) {
    origin[axis] = Scalar::from_int(ScalarType::I32, i);
    parts.push_back(shape.empty() ? out.value(OpKind::Extract, {tile, origin[0]}, {tile.type()})
                                  : reshape(out, slice(out, tile, origin, part), shape));
  }
  return Array{std::move(parts)};
}

Value stack(Call& call) {
  Emitter& out = call.out;
  const auto* array = call[0].as<Array>();
  if (!array || !array->axes.empty() || array->elements.empty())
    throw wrong_kind(out, call[0], call.what, "an array with one axis");
  Shape shape = array->elements[0].shape();
  expect_fixed(out, shape, call[0].span, call.what);
  const int axis = known_axis(out, call[1], shape.size() + 1);
  shape.insert(shape.begin() + axis, 1);
  Numbers tiles;
  for (const Number& element : array->elements)
    tiles.push_back(element.is_tile()
                        ? reshape(out, element, shape)
                        : broadcast(out, settle(element, out.span).without_recipe(), shape));
  return concat(out, tiles, axis);
}

Value concat(Call& call) {
  Emitter& out = call.out;
  if (const auto* tuple = call[0].as<Tuple>(); tuple && tuple->members[0].is<Array>()) {
    Operands arrays;
    for (const Value& member : tuple->members) arrays.push_back({member, call[0].span});
    return concat(out, arrays, known_axis(out, call[1], array_shape(arrays[0].value).size()));
  }
  Numbers tiles;
  for (const Value& member : expect<Tuple>(out, call[0], call.what, "a tuple of tiles").members)
    tiles.push_back(expect_tile(out, {member, call[0].span}, call.what));
  Shape shape = tiles[0].shape();
  const int axis = known_axis(out, call[1], shape.size());
  for (const Number& tile : tiles) {
    if (tile.shape().size() == shape.size()) shape[axis] = tile.shape()[axis];
    if (tile.shape() == shape) continue;
    throw error("shape-mismatch", call[0].span,
                "the shapes {} and {} may differ only along axis {}", shape_text(tiles[0].shape()),
                shape_text(tile.shape()), axis);
  }
  return concat(out, unify(out, tiles), axis);
}

Number same_width_bitcast(Emitter& out, const Number& number, ScalarType type) {
  if (number.type() == type) return number.without_recipe();
  if (number.constant()) return evaluate(Bitcast, type, {number.constant(), 1});
  const Number result = out.value(OpKind::Compute, {number}, {type, number.shape()}, Bitcast);
  result.run_time()->layout = number.layout();
  return result;
}

// The low bits of a wide element are the first narrow one, as in memory.
Number rescaling_bitcast(Emitter& out, const Number& tile, ScalarType type) {
  const int before = byte_size(tile.type());
  const int after = byte_size(type);
  const int ratio = std::max(before, after) / std::min(before, after);
  Shape shape = tile.shape();
  expect_fixed(out, shape, out.span, "`bitcast` to another width");
  if (shape.back() * before % after != 0)
    throw error("cannot-bitcast", out.span, "the last size, {}, must be a multiple of {}",
                shape.back(), ratio);
  shape.back() = shape.back() * before / after;
  Shape parts = after > before ? shape : tile.shape();
  parts.push_back(ratio);
  const int last = static_cast<int>(shape.size());
  const Number offsets =
      compute(out, Mul, {iota(out, parts, last), Number::integer(8 * std::min(before, after))});
  Number bits = same_width_bitcast(out, tile, unsigned_type(before));
  if (after > before) {
    bits = reduce_with(
        out, Or,
        compute(out, Shl, {cast(out, reshape(out, bits, parts), unsigned_type(after)), offsets}),
        last);
  } else {
    parts.back() = 1;
    bits = cast(out, compute(out, Shr, {reshape(out, bits, parts), offsets}), unsigned_type(after));
  }
  return same_width_bitcast(out, reshape(out, bits, shape), type);
}

Number bitcast_number(Emitter& out, Number number, ScalarType type) {
  if (const Literal* literal = number.literal()) {
    const int bytes = byte_size(type);
    const ScalarType own =
        literal->is_float ? (bytes == 8 ? ScalarType::F64 : ScalarType::F32) : unsigned_type(bytes);
    Literal bits = *literal;
    bits.is_mask = true;
    number = coerce(out, bits, own, out.span);
  }
  if (byte_size(number.type()) == byte_size(type)) return same_width_bitcast(out, number, type);
  if (number.is_tile()) return rescaling_bitcast(out, number, type);
  throw error("cannot-bitcast", out.span,
              "`{}` and `{}` have different widths, which only a tile or a tensor can make up for",
              name_of(number.type()), name_of(type));
}

Value bitcast_any(Call& call) {
  const auto type = expect<ScalarType>(call.out, call[0], call.what, "a type");
  const View* tensor = as_tensor(call[1]);
  if (!tensor)
    return elementwise(call.out, {call[1]}, call.what,
                       [&](Numbers numbers) { return bitcast_number(call.out, numbers[0], type); });
  if ((type == ScalarType::Bool) != (tensor->element == ScalarType::Bool) ||
      (tensor->axes.empty() && byte_size(type) != byte_size(tensor->element))) {
    throw error("cannot-bitcast", call.out.span, "{} cannot be seen as `{}`",
                call.out.describe(*tensor), name_of(type));
  }
  return bitcast(call.out, *tensor, type);
}

constexpr auto kBuiltins = std::to_array<Builtin>({
    {"shape", "x", extents},
    {"dtype", "x", dtype},
    {"where", "condition, a, b", where},
    {"indices", "shape, axis", indices},
    {"broadcast", "t, shape", through_aggregates<broadcast_to, true>},
    {"reshape", "x, shape", through_aggregates<reshape_any>},
    {"permute", "x, axes", through_aggregates<permute_axes>},
    {"transpose", "x", through_aggregates<transpose>},
    {"flip", "t, axis", through_aggregates<flip>},
    {"concat", "tiles, axis", concat},
    {"stack", "a, axis?", stack},
    {"unstack", "t, axis?", unstack},
    {"bitcast", "type, x", bitcast_any},
    {"_is_aggregate", "x", is_aggregate},
    {"_is_array", "x", is_array},
    {"_each_member", "f, x", on_each_member},
    {"_is_absent", "x", is_absent},
    {"_is_size", "x", is_size_alone},
    {"_is_literal", "x", is_literal},
    {"_type", "x", type_argument},
    {"_tile", "x", tile_argument},
    {"_widens", "from, to", type_widens},
    {"_known", "x, what", known_argument},
    {"_standing_for", "t, exact, sources", standing_for},
    {"_shift", "t, axis, by", shift},
});

}  // namespace

Builtins shape_builtins() { return kBuiltins; }

}  // namespace tile::check
