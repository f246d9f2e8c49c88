// Adds ops at one place in a region.
//
//   Builder out(kernel, region, position);
//   Op& loop = out.repeat(count, {zero}, [&](const Values& state) {
//     return Values{out(Add, {state[1], state[0]})};
//   });
//
// While such a body runs, the builder adds to the new op's region.
#pragma once

#include "compiler/ir/rewrite.h"

namespace tile::ir {

// The type in which sums of a float type are kept.
ScalarType wide(ScalarType type);
Type wide(const Type& type);

class Builder {
 public:
  // Takes a region's arguments, and gives what it yields.
  using Body = std::function<Values(const Values& arguments)>;

  // Appends to `region`.
  Builder(Kernel& kernel, Region& region, Span span = {});
  // These insert before or after an op, with its span.
  Builder(Kernel& kernel, Region& region, Position position);
  static Builder after(Kernel& kernel, Region& region, Position position);

  Kernel& kernel() const { return *kernel_; }
  Region& region() const { return *region_; }
  Span span() const { return span_; }
  void set_span(Span span) { span_ = span; }

  // Regions can be built first and moved in: ops and values keep their addresses. (Copying a Region
  // or an Op is always a mistake.)
  Op& add(OpKind kind, Values operands, const std::vector<Type>& results,
          Attribute attribute = {}) const;
  Value* value(OpKind kind, Values operands, Type result, Attribute attribute = {}) const;
  Op& copy(const Op& op, ValueMap& map) const;
  // Moves ops here.
  void splice(std::list<Op>& ops) const;
  // Moves an op of this region, whose results are unused, into a new branch here.
  void guard(Value* condition, Position op) const;
  // Gives an earlier op a new result of that type. Its users get what `finish` makes of it here.
  void intercept(Value*& result, Type type, const std::function<Value*(Value*)>& finish) const;

  Value* constant(Scalar scalar) const;
  Value* integer(ScalarType type, int64_t value) const;
  Value* boolean(bool value) const;
  Value* number(ScalarType type, double value) const;
  Value* number_like(const Value* model, double value) const;
  Value* zero(const Type& type) const;

  // These fold constant operands and simplify nothing else, which uniformity relies on.
  Value* operator()(ScalarOp op, Values operands) const;
  Value* convert(Value* value, ScalarType type) const;  // The value itself if it has the type.
  Value* widen(Value* value) const { return convert(value, wide(value->type.element)); }
  Value* is_nonzero(Value* value) const;
  Value* where(Value* condition, Value* value) const;  // Zero elsewhere.
  Value* plus(Value* a, Value* b) const;               // Null stands for zero.

  Value* reshape(Value* tile, const Shape& shape) const;
  Value* permute(Value* tile, const Axes& axes) const;
  Value* exchange(Value* tile, const Layout& layout) const;
  Value* iota(const Shape& shape, int axis, ScalarType type = ScalarType::I32) const;
  Value* tid(int axis) const;
  Value* thread_index() const;
  // Broadcasts the value to the shape, or sums it over the axes that a broadcast would have grown.
  Value* fit(Value* value, const Shape& shape);
  Value* sum_over_threads(Value* scalar);

  // Runs the body with `target` as the current region, which gets arguments of those types.
  void fill(Region& target, const std::vector<Type>& arguments, const Body& body);
  Values map(const Values& tiles, const Body& body);
  Values scan(const Values& tiles, int axis, const Body& combine);
  Values branch(Value* condition, const Body& then, const Body& otherwise);
  // Its results are zeros unless the condition holds. Null always does.
  Values when(Value* condition, const Body& then);
  // A For from a start, a stop and a step. The body takes the index and the carried values, and
  // gives the next ones.
  Op& loop(const Values& bounds, const Values& initial, const Body& body);
  Op& repeat(Value* count, const Values& initial, const Body& body);  // From 0, by 1.

 private:
  Position position() const { return position_.value_or(region_->ops.end()); }
  Value* compute(ScalarOp op, ScalarType result, Values operands) const;
  Value* sum(Value* tile, const Axes& axes, const Shape& result);

  Kernel* kernel_;
  Region* region_;
  std::optional<Position> position_;
  Span span_;
};

}  // namespace tile::ir
