// Values that the host can compute before a launch, without following any control flow.
#pragma once

#include "compiler/ir/builder.h"

namespace tile {

// Whether it follows from constants, sizes, strides and scalar parameters by arithmetic alone.
bool host_can_compute(const ir::Value* value);
// Writes such a value again, perhaps in another kernel with the same parameters.
ir::Value* copy_for_host(ir::Builder& out, const ir::Value* value, ir::ValueMap& copies);

// Gives another kernel's host values. Where all inputs are known, they fold to constants.
class HostValues {
 public:
  // Gives the value of an input, such as a Size or a Stride. Without it, those are copied too.
  using Known = std::function<Scalar(const ir::Op&)>;

  explicit HostValues(const ir::Builder& out, Known known = nullptr)
      : out_(out), known_(std::move(known)) {}

  const ir::Builder& out() const { return out_; }
  ir::Value* operator()(const ir::Value* value);
  ir::Value* input(ir::OpKind kind, ScalarType type, ir::Attribute attribute = {}) const;

 private:
  ir::Builder out_;
  Known known_;
  ir::ValueMap copies_;
};

}  // namespace tile
