// Operations that run a function over a tile's elements, or move them by index.
#include <algorithm>
#include <array>
#include <numeric>

#include "compiler/check/builtins/builtin.h"
#include "compiler/check/builtins/ties.h"
#include "compiler/check/values/arithmetic.h"
#include "compiler/check/values/arrays.h"
#include "compiler/check/values/conversions.h"
#include "compiler/check/values/expect.h"
#include "compiler/check/values/structure.h"
#include "compiler/check/values/tiles.h"
#include "compiler/ir/query.h"

namespace tile::check {
namespace {

using enum ScalarOp;
using ir::OpKind;

// Writes ops into a region that runs for each element.
class ElementBody {
 public:
  ElementBody(Emitter& out, ir::Region& region, Emitter::Body body)
      : region_(out.region, &region), body_(out.body, body), span_(out.body_span, out.span) {
    out.need_run_time();
  }

 private:
  Restore<ir::Region*> region_;
  Restore<Emitter::Body> body_;
  Restore<Span> span_;
};

Number add_argument(Emitter& out, ScalarType type) {
  return out.region->arguments.emplace_back(out.kernel.new_value({type}));
}

bool is_scalar(const Number& number) { return !number.is_tile(); }

// A value like `model` that holds the op's results.
Value with_results(const Value& model, const ir::Op& op) {
  auto next = op.results.begin();
  return transform(model, [&](const Number&, Role) { return *next++; });
}

Value map_arrays(Call& call, const Operands& operands) {
  return elementwise(call.out, operands, call.what, [&](const Numbers& numbers) {
    Operands elements = operands;
    for (size_t i = 0; i < numbers.size(); ++i) elements[i].value = numbers[i];
    return expect<Number>(call.out, {call.invoke(call[0], elements), call[0].span},
                          "the result of a function mapped over arrays", "a scalar");
  });
}

// The tiles among the operands, in one shape.
Numbers aligned_tiles(const Call& call, const Operands& operands) {
  Numbers tiles;
  for (const Operand& operand : operands) {
    if (!holds_only(operand.value, [](const Number&) { return true; }))
      throw wrong_kind(call.out, operand, call.what, "a tile or a scalar");
    std::ranges::copy_if(numbers_in(operand.value), std::back_inserter(tiles), &Number::is_tile);
  }
  try {
    const Shape shape = common_shape(tiles, call.out.span);
    for (Number& tile : tiles) tile = broadcast(call.out, tile, shape);
  } catch (CompileError& failure) {
    mark_operands(call.out, failure, operands);
    throw;
  }
  return tiles;
}

Value map(Call& call) {
  Emitter& out = call.out;
  if (call.arguments.size() < 2)
    throw error("missing-argument", out.span, "`map` needs a function and at least one tile");
  Operands operands(call.arguments.begin() + 1, call.arguments.end());
  if (std::ranges::any_of(operands, &Operand::as<Array>) &&
      std::ranges::none_of(operands, as_aggregate, &Operand::value))
    return map_arrays(call, operands);
  const Numbers tiles = aligned_tiles(call, operands);
  if (tiles.empty()) return call.invoke(call[0], operands);
  ir::Region region;
  Value result;
  std::vector<ir::Type> types;
  {
    const ElementBody body(out, region, Emitter::Body::Map);
    for (Operand& operand : operands) {
      operand.value = transform(operand.value, [&](const Number& number, Role) {
        return number.is_tile() ? add_argument(out, number.type()) : number;
      });
    }
    result = call.invoke(call[0], operands);
    if (!result.is<Nothing>() && !holds_only(result, is_scalar))
      throw wrong_kind(out, {result, call[0].span}, "the result of a mapped function",
                       "a scalar or a tuple of them, or an array or a struct");
    for (const Number& number : numbers_in(result)) {
      region.yields.push_back(out.materialize(number));
      types.push_back({number.type(), tiles[0].shape()});
    }
  }
  ir::Op& op = out.add(OpKind::Map, tiles, types);
  op.regions.push_back(std::move(region));
  for (ir::Value* tile : op.results) tile->layout = common_layout(tiles);
  return with_results(result, op);
}

// f(left, right), in the types of `left`.
Value combine(Call& call, const Value& left, const Value& right) {
  const Value result = call.invoke(call[0], {{left, call[1].span}, {right, call[1].span}});
  bool keeps_types = true;
  const auto converted = zip(result, left, [&](const Number& given, const Number& wanted, Role) {
    if (wanted.literal() && given.literal()) return given;
    keeps_types &= converts_implicitly(given, wanted.type());
    return keeps_types ? coerce_like(call.out, given, wanted, call[0].span) : given;
  });
  if (converted && keeps_types) return *converted;
  throw error("combiner-type", call[0].span,
              "this function must give what it takes, {}, but it gives {}", call.out.describe(left),
              call.out.describe(result));
}

ir::Region combiner(Call& call) {
  ir::Region region;
  const ElementBody body(call.out, region, Emitter::Body::Combiner);
  const auto argument = [&](const Number& tile, Role) {
    return add_argument(call.out, tile.type());
  };
  const Value left = transform(call[1].value, argument);
  const Value right = transform(call[1].value, argument);
  for (const Number& number : numbers_in(combine(call, left, right)))
    region.yields.push_back(call.out.materialize(number));
  return region;
}

bool commutes(const ir::Region& region) {
  if (region.ops.size() != 1 || region.ops.front().kind != OpKind::Compute) return false;
  const ir::Op& op = region.ops.front();
  constexpr std::array kCommuting = {Add, Mul, Min, Max, And, Or, Xor};
  return std::ranges::count(kCommuting, op.get<ScalarOp>()) > 0 && region.yields == op.results &&
         std::ranges::is_permutation(op.operands, region.arguments);
}

// The operands of a `reduce` or a `scan`.
Numbers combined_tiles(const Call& call) {
  if (!holds_only(call[1].value, &Number::is_tile))
    throw wrong_kind(call.out, call[1], "a reduction or a scan",
                     "a tile, an array or a tuple of them");
  Numbers tiles = numbers_in(call[1].value);
  for (const Number& tile : tiles) {
    if (tile.shape() == tiles[0].shape()) continue;
    throw error("shape-mismatch", call[1].span, "these tiles must have one shape, not {} and {}",
                shape_text(tiles[0].shape()), shape_text(tile.shape()));
  }
  return tiles;
}

// That of an array, or of each in a tuple.
std::optional<Shape> shape_of_arrays(const Value& value) {
  const Aggregate* aggregate = as_aggregate(value);
  if (!aggregate)
    return value.is<Array>() ? std::optional(value.as<Array>()->shape()) : std::nullopt;
  const auto shape = shape_of_arrays(aggregate->members[0]);
  const auto has_it = [&](const Value& member) { return shape_of_arrays(member) == shape; };
  return std::ranges::all_of(aggregate->members, has_it) ? shape : std::nullopt;
}

// An array's own axes count, unless it is in a tuple that holds only tiles.
std::optional<Shape> combined_shape(const Value& value) {
  if (as_aggregate(value) && holds_only(value, &Number::is_tile) && !numbers_in(value).empty())
    return std::nullopt;
  return shape_of_arrays(value);
}

Value elements_at(const Value& arrays, size_t index) {
  if (const auto* array = arrays.as<Array>()) return array->elements[index];
  return each_member({arrays, {}}, [&](const Operand& member, size_t) {
    return elements_at(member.value, index);
  });
}

// The inverse of elements_at.
Value as_arrays(Emitter& out, const Shape& shape, const std::vector<Value>& elements) {
  if (elements[0].is<Number>()) {
    Numbers numbers;
    for (const Value& element : elements) numbers.push_back(*element.as<Number>());
    return make_array(out, shape, std::move(numbers));
  }
  return each_member({elements[0], out.span}, [&](const Operand&, size_t i) {
    std::vector<Value> members;
    for (const Value& element : elements) members.push_back(as_aggregate(element)->members[i]);
    return as_arrays(out, shape, members);
  });
}

// The elements of arrays along each line that is combined. Without an axis, all are one line.
std::vector<std::vector<size_t>> combined_lines(const Call& call, const Shape& shape,
                                                bool is_whole) {
  if (element_count(shape) == 0)
    throw error("array-length", call[1].span, "an empty array has nothing to combine");
  return is_whole ? lines_along({element_count(shape)}, 0)
                  : lines_along(shape, known_axis(call.out, call[2], shape.size()));
}

Value reduce_arrays(Call& call, const Shape& shape, bool keep_axes) {
  const bool is_whole = !call[2].is_given();
  std::vector<Value> totals;
  for (const std::vector<size_t>& line : combined_lines(call, shape, is_whole)) {
    std::vector<Value> elements;
    for (const size_t place : line) elements.push_back(elements_at(call[1].value, place));
    Value total = elements[0];
    for (const Value& element : std::span(elements).subspan(1))
      total = combine(call, total, element);
    totals.push_back(with_ties_shared(call, elements, total));
  }
  Shape kept;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    const bool is_reduced = is_whole || axis == known_axis(call.out, call[2], shape.size());
    if (!is_reduced || keep_axes) kept.push_back(is_reduced ? 1 : shape[axis]);
  }
  return kept.empty() ? totals[0] : as_arrays(call.out, kept, totals);
}

Value scan_arrays(Call& call, const Shape& shape, bool reverse) {
  std::vector<Value> totals(element_count(shape));
  for (std::vector<size_t>& line : combined_lines(call, shape, false)) {
    if (reverse) std::ranges::reverse(line);
    for (size_t i = 0; i < line.size(); ++i) {
      const Value element = elements_at(call[1].value, line[i]);
      totals[line[i]] = i == 0 ? element : combine(call, totals[line[i - 1]], element);
    }
  }
  return as_arrays(call.out, shape, totals);
}

Value reduce(Call& call) {
  Emitter& out = call.out;
  const bool keep_axes = known_flag(out, call[3], "`keepdims`");
  if (const auto shape = combined_shape(call[1].value))
    return reduce_arrays(call, *shape, keep_axes);
  const Numbers tiles = combined_tiles(call);
  Shape kept = tiles[0].shape();
  ir::Axes axes(kept.size());
  std::iota(axes.begin(), axes.end(), 0);
  if (call[2].is_given()) axes = {known_axis(out, call[2], kept.size())};
  Shape dropped = kept;
  for (size_t i = axes.size(); i-- > 0;) {
    kept[axes[i]] = 1;
    dropped.erase(dropped.begin() + axes[i]);
  }
  ir::Region region = combiner(call);
  std::vector<ir::Type> types;
  for (const Number& tile : tiles) types.push_back({tile.type(), dropped.empty() ? dropped : kept});
  ir::Op& op =
      out.add(OpKind::Reduce, tiles, types,
              ir::Reduction{axes, commutes(region) || known_flag(out, call[4], call.what)});
  op.regions.push_back(std::move(region));
  if (const auto* purpose = call[5].as<std::string>()) {
    out.padding.purposes[op.result()] = *purpose == "mean"     ? Purpose::Mean
                                        : *purpose == "sort"   ? Purpose::Sort
                                        : *purpose == "argmin" ? Purpose::Argmin
                                                               : Purpose::Argmax;
  }
  return transform(with_results(call[1].value, op), [&](const Number& total, Role) {
    return keep_axes ? broadcast(out, total, kept) : reshape(out, total, dropped);
  });
}

Value scan(Call& call) {
  Emitter& out = call.out;
  const bool reverse = known_flag(out, call[3], "`reverse`");
  prefer_later_ties(call);
  if (const auto shape = combined_shape(call[1].value)) return scan_arrays(call, *shape, reverse);
  Numbers tiles = combined_tiles(call);
  const int axis = known_axis(out, call[2], tiles[0].shape().size());
  const auto oriented = [&](const Number& tile, Role) {
    return reverse ? out.value(OpKind::Flip, {tile}, tile.run_time()->type, axis) : tile;
  };
  std::vector<ir::Type> types;
  for (Number& tile : tiles) {
    tile = oriented(tile, Role::Data);
    types.push_back(tile.run_time()->type);
  }
  ir::Region region = combiner(call);
  ir::Op& op = out.add(OpKind::Scan, tiles, types, axis);
  op.regions.push_back(std::move(region));
  return transform(with_results(call[1].value, op), oriented);
}

// Where each element of a tile or an array lies along the axis; with none, in row-major order.
Value positions(Call& call) {
  Emitter& out = call.out;
  if (const auto* array = call[0].as<Array>()) {
    const auto counted = [](const Numbers& line) {
      Numbers places;
      for (int64_t i = 0; i < std::ssize(line); ++i)
        places.emplace_back(Scalar::from_int(ScalarType::I32, i));
      return places;
    };
    if (!call[1].is_given()) return Array{counted(array->elements), array->axes};
    const int axis = known_axis(out, call[1], array->shape().size());
    return change_lines(*array, axis, array->shape()[axis], counted);
  }
  if (!is_tile(call[0].value)) throw wrong_kind(out, call[0], "a reduction", "a tile");
  const Shape shape = call[0].as<Number>()->shape();
  const Numbers extents = out.extents_of(shape);
  if (call[1].is_given()) return iota(out, shape, known_axis(out, call[1], shape.size()));
  Number flat = iota(out, shape, 0);
  for (int axis = 1; axis < std::ssize(shape); ++axis) {
    flat = compute(out, Add,
                   {compute(out, Mul, {flat, cast(out, extents[axis], ScalarType::I32)}),
                    iota(out, shape, axis)});
  }
  return flat;
}

Number index_tile(const Call& call, const Shape& shape) {
  try {
    return broadcast(call.out, *call[1].as<Number>(), shape);
  } catch (CompileError& failure) {
    mark_operands(call.out, failure, {call[0], call[1]});
    throw;
  }
}

Value gather_tile(Call& call) {
  if (!call[0].as<Number>() && holds_only(call[0].value, &Number::is_tile)) {
    return transform(call[0].value, [&](const Number& tile, Role) {
      Call of_one = call;
      of_one.arguments[0].value = tile;
      return *gather_tile(of_one).as<Number>();
    });
  }
  const Number tile = expect_tile(call.out, call[0], call.what);
  const Shape given = expect_integer_tile(call.out, call[1], call.what).shape();
  Shape shape = tile.shape();
  const int axis = known_axis(call.out, call[2], shape.size());
  const size_t from_end = shape.size() - axis;
  shape[axis] = from_end <= given.size() ? given[given.size() - from_end] : 1;
  return gather(call.out, tile, index_tile(call, shape), axis,
                expect_fill(call.out, call[3], tile.type()));
}

Value scatter_tile(Call& call) {
  Emitter& out = call.out;
  const Number tile = expect_tile(out, call[0], call.what);
  expect_integer_tile(out, call[1], call.what);
  const Number ranks = saturate(out, index_tile(call, tile.shape()), ScalarType::I32);
  return out.value(OpKind::Scatter, {tile, ranks, expect_fill(out, call[3], tile.type())},
                   tile.run_time()->type, known_axis(out, call[2], tile.shape().size()));
}

constexpr auto kBuiltins = std::to_array<Builtin>({
    {"map", "f_and_tiles...", map},
    {"reduce", "f, t, axis?, keepdims?, _commutes?, _purpose?", reduce},
    {"scan", "f, t, axis?, reverse?", scan},
    {"gather", "t, indices, axis?, fill?", gather_tile},
    {"scatter", "t, ranks, axis?, fill?", scatter_tile},
    {"_positions", "t, axis?", positions},
});

}  // namespace

Number reduce_with(Emitter& out, ScalarOp op, const Number& tile, int axis) {
  ir::Region region;
  {
    const ElementBody body(out, region, Emitter::Body::Combiner);
    region.yields = {
        compute(out, op, {add_argument(out, tile.type()), add_argument(out, tile.type())})
            .run_time()};
  }
  ir::Type type = tile.run_time()->type;
  type.shape[axis] = 1;
  if (type.rank() == 1) type.shape.clear();
  ir::Op& reduction =
      out.add(OpKind::Reduce, {tile}, {type}, ir::Reduction{{axis}, commutes(region)});
  reduction.regions.push_back(std::move(region));
  return reduction.result();
}

Builtins collective_builtins() { return kBuiltins; }

}  // namespace tile::check
