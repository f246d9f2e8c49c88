// Adds ops to a region.
#pragma once

#include "compiler/ir/ir.h"

namespace tile::ir {

class Builder {
 public:
  using Position = std::list<Op>::iterator;

  // Appends to `region`, or inserts before `position`.
  Builder(Kernel& kernel, Region& region, Span span = {});
  Builder(Kernel& kernel, Region& region, Position position);

  Kernel& kernel() const { return *kernel_; }
  Region& region() const { return *region_; }
  void set_span(Span span) { span_ = span; }

  // Regions can be built first and moved in: ops and values keep their addresses. (Copying a Region
  // or an Op is always a mistake.)
  Op& add(OpKind kind, Values operands, const std::vector<Type>& results, Attribute attribute = {});
  Value* value(OpKind kind, Values operands, Type result, Attribute attribute = {});

  // Moves ops here.
  void splice(std::list<Op>& ops);

  Value* constant(Scalar scalar);
  Value* integer(ScalarType type, int64_t value);
  Value* boolean(bool value);
  // These fold constant operands and simplify nothing else, which uniformity relies on.
  Value* compute(ScalarOp op, Values operands);
  Value* convert(Value* value, ScalarType type);  // The value itself if it has the type.

 private:
  Value* compute(ScalarOp op, ScalarType result, Values operands);

  Kernel* kernel_;
  Region* region_;
  std::optional<Position> position_;
  Span span_;
};

}  // namespace tile::ir
