#include "compiler/ir/writer.h"

#include <cmath>
#include <utility>

namespace tile::ir {
namespace {

using enum ScalarOp;

std::vector<Type> elements_of(const Values& tiles) {
  std::vector<Type> types;
  for (const Value* tile : tiles) types.push_back({tile->type.element});
  return types;
}

}  // namespace

ScalarType wide(ScalarType type) { return type == ScalarType::F64 ? type : ScalarType::F32; }
Type wide(const Type& type) { return {wide(type.element), type.shape}; }

Op& Writer::add(OpKind kind, Values operands, const std::vector<Type>& results,
                Attribute attribute) const {
  return builder().add(kind, std::move(operands), results, std::move(attribute));
}

Value* Writer::value(OpKind kind, Values operands, Type result, Attribute attribute) const {
  return builder().value(kind, std::move(operands), std::move(result), std::move(attribute));
}

Value* Writer::operator()(ScalarOp op, Values operands) const {
  return builder().compute(op, std::move(operands));
}

Value* Writer::number(ScalarType type, double value) const {
  return builder().constant(Scalar::from_double(type, value));
}

Value* Writer::number_like(const Value* model, double value) const {
  return number(model->type.element, value);
}

Value* Writer::zero(const Type& type) const {
  Value* scalar = builder().constant({type.element, 0});
  return type.is_tile() ? value(OpKind::Splat, {scalar}, type) : scalar;
}

Value* Writer::convert(Value* value, ScalarType type) const {
  return builder().convert(value, type);
}

Value* Writer::is_nonzero(Value* value) const {
  return (*this)(Ne, {value, number_like(value, 0)});
}

Value* Writer::where(Value* condition, Value* value) const {
  return (*this)(Select, {condition, value, number_like(value, 0)});
}

Value* Writer::plus(Value* a, Value* b) const {
  if (a == nullptr || b == nullptr) return a != nullptr ? a : b;
  return (*this)(Add, {a, b});
}

Value* Writer::reshape(Value* tile, const Shape& shape) const {
  if (tile->type.shape == shape) return tile;
  return value(OpKind::Reshape, {tile}, {tile->type.element, shape});
}

Value* Writer::permute(Value* tile, const Axes& axes) const {
  Type type{tile->type.element};
  for (const int axis : axes) type.shape.push_back(tile->type.shape[axis]);
  return value(OpKind::Permute, {tile}, type, axes);
}

Value* Writer::exchange(Value* tile, const Layout& layout) const {
  Value* moved = value(OpKind::Exchange, {tile}, tile->type);
  moved->layout = layout;
  return moved;
}

Value* Writer::iota(const Shape& shape, int axis, ScalarType type) const {
  return value(OpKind::Iota, {}, {type, shape}, axis);
}

Value* Writer::thread_index() const { return value(OpKind::ThreadIndex, {}, {ScalarType::I32}); }

Value* Writer::sum(Value* tile, const Axes& axes, const Shape& result) {
  Region body;
  fill(body, elements_of({tile, tile}),
       [&](const Values& pair) { return Values{(*this)(Add, pair)}; });
  Op& op = add(OpKind::Reduce, {tile}, {{tile->type.element, result}}, Reduction{axes, true});
  op.regions.push_back(std::move(body));
  return op.result();
}

Value* Writer::fit(Value* value, const Shape& shape) {
  const Type type{value->type.element, shape};
  if (value->type == type) return value;
  if (!value->type.is_tile()) return this->value(OpKind::Splat, {value}, type);
  const auto padded = [&](Shape short_shape) {
    const size_t rank = std::max(shape.size(), value->type.shape.size());
    short_shape.insert(short_shape.begin(), rank - short_shape.size(), 1);
    return short_shape;
  };
  const Shape to = padded(shape);
  Shape kept = padded(value->type.shape);
  value = reshape(value, kept);
  Axes summed;
  for (int axis = 0; axis < std::ssize(to); ++axis) {
    if (!shape.empty() && (to[axis] > 1 || kept[axis] == 1)) continue;
    summed.push_back(axis);
    kept[axis] = 1;
  }
  if (summed.size() == to.size()) return fit(sum(value, summed, {}), shape);
  // The back end reduces one axis, or all.
  for (const int axis : summed) {
    Shape rest = value->type.shape;
    rest[axis] = 1;
    value = sum(value, {axis}, rest);
  }
  if (kept != to) value = this->value(OpKind::Broadcast, {value}, {type.element, to});
  return reshape(value, shape);
}

Value* Writer::sum_over_threads(Value* scalar) {
  Value* tile = value(OpKind::Assemble, {scalar}, {scalar->type.element, {kernel.threads}});
  tile->layout = Layout::threads({kernel.threads});
  return fit(tile, {});
}

void Writer::fill(Region& target, const std::vector<Type>& arguments, const Body& body) {
  Region* const outer = std::exchange(region, &target);
  const Span outer_span = span;
  for (const Type& type : arguments) target.arguments.push_back(kernel.new_value(type));
  target.yields = body(Values(target.arguments));
  region = outer;
  span = outer_span;
}

Values Writer::map(const Values& tiles, const Body& body) {
  Region each;
  fill(each, elements_of(tiles), body);
  Op& op = add(OpKind::Map, tiles, {});
  for (const Value* yield : each.yields)
    add_result(kernel, op, {yield->type.element, tiles[0]->type.shape});
  op.regions.push_back(std::move(each));
  return op.results;
}

Values Writer::scan(const Values& tiles, int axis, const Body& combine) {
  Region body;
  fill(body, elements_of(joined(tiles, tiles)), combine);
  Op& op = add(OpKind::Scan, tiles, types_of(tiles), axis);
  op.regions.push_back(std::move(body));
  return op.results;
}

Values Writer::branch(Value* condition, const Body& then, const Body& otherwise) {
  std::vector<Region> sides(2);
  fill(sides[0], {}, then);
  fill(sides[1], {}, otherwise);
  Op& op = add(OpKind::If, {condition}, types_of(sides[0].yields));
  op.regions = std::move(sides);
  return op.results;
}

Values Writer::when(Value* condition, const Body& then) {
  if (condition == nullptr) return then({});
  Values given;
  const auto zeros = [&](const Values&) {
    for (Value*& value : given) value = zero(value->type);
    return given;
  };
  return branch(condition, [&](const Values& none) { return given = then(none); }, zeros);
}

Op& Writer::repeat(Value* count, const Values& initial, const Body& body) {
  Region iteration;
  fill(iteration, types_of(joined({count}, initial)),
       [&](const Values& arguments) { return joined({builder().boolean(true)}, body(arguments)); });
  Op& op = add(OpKind::For, joined({number_like(count, 0), count, number_like(count, 1)}, initial),
               types_of(initial));
  op.regions.push_back(std::move(iteration));
  return op;
}

std::vector<Type> types_of(const Values& values) {
  std::vector<Type> types;
  for (const Value* value : values) types.push_back(value->type);
  return types;
}

Values joined(Values first, const Values& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Value* add_result(Kernel& kernel, Op& op, const Type& type) {
  Value* result = op.results.emplace_back(kernel.new_value(type));
  result->definition = &op;
  return result;
}

Value* add_carried(Kernel& kernel, Op& loop, Value* initial) {
  loop.operands.push_back(initial);
  add_result(kernel, loop, initial->type);
  return loop.regions[0].arguments.emplace_back(kernel.new_value(initial->type));
}

bool computes(const Op& op, ScalarOp kind) {
  return op.kind == OpKind::Compute && op.get<ScalarOp>() == kind;
}

bool is_computed_by(const Value* value, ScalarOp kind) {
  return value->definition != nullptr && computes(*value->definition, kind);
}

bool is_finite_constant(const Value* value) {
  const auto constant = constant_of(value);
  return constant && std::isfinite(constant->as_double());
}

void rewrite(Region& region, const std::function<void(Region&, Builder::Position)>& visit) {
  for (auto next = region.ops.begin(); next != region.ops.end();) {
    const Builder::Position op = next++;
    for (Region& inner : op->regions) rewrite(inner, visit);
    visit(region, op);
  }
}

}  // namespace tile::ir
