// Writes ops, with the regions that they hold, at the end of one region at a time.
#pragma once

#include <functional>

#include "compiler/ir/builder.h"
#include "compiler/ir/query.h"

namespace tile::ir {

// The type in which gradients of a float type are computed and summed.
ScalarType wide(ScalarType type);
Type wide(const Type& type);

class Writer {
 public:
  using Body = std::function<Values(const Values& arguments)>;

  Writer(Kernel& kernel, Region& region, Span span) : kernel(kernel), region(&region), span(span) {}

  Builder builder() const { return {kernel, *region, span}; }
  Op& add(OpKind kind, Values operands, const std::vector<Type>& results,
          Attribute attribute = {}) const;
  Value* value(OpKind kind, Values operands, Type result, Attribute attribute = {}) const;
  Value* operator()(ScalarOp op, Values operands) const;

  Value* number(ScalarType type, double value) const;
  Value* number_like(const Value* model, double value) const;
  Value* zero(const Type& type) const;
  Value* convert(Value* value, ScalarType type) const;
  Value* widen(Value* value) const { return convert(value, wide(value->type.element)); }
  Value* is_nonzero(Value* value) const;
  Value* where(Value* condition, Value* value) const;  // Zero elsewhere.
  Value* plus(Value* a, Value* b) const;               // Null stands for zero.

  Value* reshape(Value* tile, const Shape& shape) const;
  Value* permute(Value* tile, const Axes& axes) const;
  Value* exchange(Value* tile, const Layout& layout) const;
  Value* iota(const Shape& shape, int axis, ScalarType type = ScalarType::I32) const;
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
  // The body takes the iteration's number, from 0, and the carried values, and gives the next ones.
  Op& repeat(Value* count, const Values& initial, const Body& body);

  Kernel& kernel;
  Region* region;
  Span span;

 private:
  Value* sum(Value* tile, const Axes& axes, const Shape& result);
};

std::vector<Type> types_of(const Values& values);
Values joined(Values first, const Values& second);
Value* add_result(Kernel& kernel, Op& op, const Type& type);
// Makes a loop carry one more value, and gives it as the body sees it. The caller yields the next.
Value* add_carried(Kernel& kernel, Op& loop, Value* initial);

bool computes(const Op& op, ScalarOp kind);
bool is_computed_by(const Value* value, ScalarOp kind);
bool is_finite_constant(const Value* value);

// Visits the ops inside one before the op itself. The visit may remove its op.
void rewrite(Region& region, const std::function<void(Region&, Builder::Position)>& visit);

// Runs `write`, and puts its ops before the position.
template <class Write>
void write_at(Kernel& kernel, Region& region, Builder::Position position, Span span,
              const Write& write) {
  Region ops;
  Writer out(kernel, ops, span);
  write(out);
  region.ops.splice(position, ops.ops);
}

}  // namespace tile::ir
