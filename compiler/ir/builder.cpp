#include "compiler/ir/builder.h"

#include <algorithm>
#include <utility>
#include "compiler/ir/query.h"

namespace tile::ir {
namespace {

using enum ScalarOp;

std::vector<Type> elements_of(const Values& tiles) {
  std::vector<Type> types;
  for (const Value* tile : tiles) types.push_back({tile->type.element});
  return types;
}

}  // namespace

Builder::Builder(Kernel& kernel, Region& region, Span span)
    : kernel_(&kernel), region_(&region), span_(span) {}

Builder::Builder(Kernel& kernel, Region& region, Position position)
    : kernel_(&kernel), region_(&region), position_(position) {
  if (position != region.ops.end()) span_ = position->span;
}

Builder Builder::after(Kernel& kernel, Region& region, Position position) {
  Builder builder(kernel, region, std::next(position));
  builder.span_ = position->span;
  return builder;
}

Op& Builder::add(OpKind kind, Values operands, const std::vector<Type>& results,
                 Attribute attribute) const {
  Op& op = *region_->ops.emplace(position());
  op.kind = kind;
  op.span = span_;
  op.operands = std::move(operands);
  op.attribute = std::move(attribute);
  for (const Type& type : results) {
    op.results.push_back(kernel_->new_value(type));
    op.results.back()->definition = &op;
  }
  return op;
}

Value* Builder::value(OpKind kind, Values operands, Type result, Attribute attribute) const {
  return add(kind, std::move(operands), {std::move(result)}, std::move(attribute)).result();
}

Op& Builder::copy(const Op& op, ValueMap& map) const {
  return clone(*kernel_, op, *region_, position(), map);
}

void Builder::intercept(Value*& result, Type type,
                        const std::function<Value*(Value*)>& finish) const {
  Value* used = std::exchange(result, kernel_->new_value(std::move(type)));
  result->definition = used->definition;
  used->definition = finish(result)->definition;
  used->definition->results = {used};
}

void Builder::guard(Value* condition, Position op) const {
  Op& branch = add(OpKind::If, {condition}, {});
  branch.regions.resize(2);
  IfOp(branch).then().ops.splice(IfOp(branch).then().ops.end(), region_->ops, op);
}

void Builder::splice(std::list<Op>& ops) const { region_->ops.splice(position(), ops); }

Value* Builder::constant(Scalar scalar) const {
  Value* result = value(OpKind::Constant, {}, {scalar.type}, scalar);
  result->level = Level::Launch;
  return result;
}

Value* Builder::integer(ScalarType type, int64_t value) const {
  return constant(Scalar::from_int(type, value));
}

Value* Builder::boolean(bool value) const { return constant(Scalar::from_bool(value)); }

Value* Builder::operator()(ScalarOp op, Values operands) const {
  const ScalarType result =
      is_comparison(op) ? ScalarType::Bool : operands[op == ScalarOp::Select ? 1 : 0]->type.element;
  return compute(op, result, std::move(operands));
}

Value* Builder::convert(Value* value, ScalarType type) const {
  return value->type.element == type ? value : compute(ScalarOp::Convert, type, {value});
}

Value* Builder::compute(ScalarOp op, ScalarType result, Values operands) const {
  Type type{result};
  std::vector<Scalar> constants;
  for (const Value* operand : operands) {
    if (operand->type.is_tile()) type.shape = operand->type.shape;
    if (const auto scalar = constant_of(operand)) constants.push_back(*scalar);
  }
  if (constants.size() == operands.size()) return constant(evaluate(op, result, constants));
  return value(OpKind::Compute, std::move(operands), std::move(type), op);
}

ScalarType wide(ScalarType type) { return type == ScalarType::F64 ? type : ScalarType::F32; }
Type wide(const Type& type) { return {wide(type.element), type.shape}; }

Value* Builder::number(ScalarType type, double value) const {
  return constant(Scalar::from_double(type, value));
}

Value* Builder::number_like(const Value* model, double value) const {
  return number(model->type.element, value);
}

Value* Builder::zero(const Type& type) const {
  Value* scalar = constant({type.element, 0});
  return type.is_tile() ? value(OpKind::Splat, {scalar}, type) : scalar;
}

Value* Builder::is_nonzero(Value* value) const {
  return (*this)(Ne, {value, number_like(value, 0)});
}

Value* Builder::where(Value* condition, Value* value) const {
  return (*this)(Select, {condition, value, number_like(value, 0)});
}

Value* Builder::plus(Value* a, Value* b) const {
  if (a == nullptr || b == nullptr) return a != nullptr ? a : b;
  return (*this)(Add, {a, b});
}

Value* Builder::reshape(Value* tile, const Shape& shape) const {
  if (tile->type.shape == shape) return tile;
  return value(OpKind::Reshape, {tile}, {tile->type.element, shape});
}

Value* Builder::permute(Value* tile, const Axes& axes) const {
  Type type{tile->type.element};
  for (const int axis : axes) type.shape.push_back(tile->type.shape[axis]);
  return value(OpKind::Permute, {tile}, type, axes);
}

Value* Builder::exchange(Value* tile, const Layout& layout) const {
  Value* moved = value(OpKind::Exchange, {tile}, tile->type);
  moved->layout = layout;
  return moved;
}

Value* Builder::iota(const Shape& shape, int axis, ScalarType type) const {
  return value(OpKind::Iota, {}, {type, shape}, axis);
}

Value* Builder::thread_index() const { return value(OpKind::ThreadIndex, {}, {ScalarType::I32}); }

Value* Builder::sum(Value* tile, const Axes& axes, const Shape& result) {
  Region body;
  fill(body, elements_of({tile, tile}),
       [&](const Values& pair) { return Values{(*this)(Add, pair)}; });
  Op& op = add(OpKind::Reduce, {tile}, {{tile->type.element, result}}, Reduction{axes, true});
  op.regions.push_back(std::move(body));
  return op.result();
}

Value* Builder::fit(Value* value, const Shape& shape) {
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

Value* Builder::sum_over_threads(Value* scalar) {
  Value* tile = value(OpKind::Assemble, {scalar}, {scalar->type.element, {kernel_->threads}});
  tile->layout = Layout::threads({kernel_->threads});
  return fit(tile, {});
}

Values Builder::map(const Values& tiles, const Body& body) {
  Region each;
  fill(each, elements_of(tiles), body);
  Op& op = add(OpKind::Map, tiles, {});
  for (const Value* yield : each.yields)
    add_result(*kernel_, op, {yield->type.element, tiles[0]->type.shape});
  op.regions.push_back(std::move(each));
  return op.results;
}

Values Builder::scan(const Values& tiles, int axis, const Body& combine) {
  Region body;
  fill(body, elements_of(joined(tiles, tiles)), combine);
  Op& op = add(OpKind::Scan, tiles, types_of(tiles), axis);
  op.regions.push_back(std::move(body));
  return op.results;
}

Values Builder::branch(Value* condition, const Body& then, const Body& otherwise) {
  std::vector<Region> sides(2);
  fill(sides[0], {}, then);
  fill(sides[1], {}, otherwise);
  Op& op = add(OpKind::If, {condition}, types_of(sides[0].yields));
  op.regions = std::move(sides);
  return op.results;
}

Values Builder::when(Value* condition, const Body& then) {
  if (condition == nullptr) return then({});
  Values given;
  const auto zeros = [&](const Values&) {
    for (Value*& value : given) value = zero(value->type);
    return given;
  };
  return branch(condition, [&](const Values& none) { return given = then(none); }, zeros);
}

Value* Builder::tid(int axis) const { return value(OpKind::Tid, {}, {kernel_->index_type}, axis); }

void Builder::fill(Region& target, const std::vector<Type>& arguments, const Body& body) {
  const Builder outer = std::exchange(*this, {*kernel_, target, span_});
  for (const Type& type : arguments) target.arguments.push_back(kernel_->new_value(type));
  target.yields = body(Values(target.arguments));
  *this = outer;
}

Op& Builder::loop(const Values& bounds, const Values& initial, const Body& body) {
  Region iteration;
  fill(iteration, types_of(joined({bounds[0]}, initial)),
       [&](const Values& arguments) { return joined({boolean(true)}, body(arguments)); });
  Op& op = add(OpKind::For, joined(bounds, initial), types_of(initial));
  op.regions.push_back(std::move(iteration));
  return op;
}

Op& Builder::repeat(Value* count, const Values& initial, const Body& body) {
  return loop({number_like(count, 0), count, number_like(count, 1)}, initial, body);
}

}  // namespace tile::ir
