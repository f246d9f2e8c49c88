// Arithmetic that the host can do before a launch, built apart from the kernel that it is about.
#pragma once

#include <map>

#include "compiler/ir/builder.h"

namespace tile {

// Equal expressions are one value, so comparing two is comparing pointers.
class LaunchValues {
 public:
  ir::Value* constant(Scalar value);
  ir::Value* integer(ScalarType type, int64_t value) {
    return constant(Scalar::from_int(type, value));
  }
  ir::Value* boolean(bool value) { return constant(Scalar::from_bool(value)); }
  // Of a kernel's size, stride or scalar parameter.
  ir::Value* input(const ir::Op& op);
  ir::Value* compute(ScalarOp op, ScalarType type, ir::Values operands);
  ir::Value* operator()(ScalarOp op, const ir::Values& operands);
  ir::Value* convert(ir::Value* value, ScalarType type);

  // An i64: the last position along an axis of a tile, which may be a run-time row.
  ir::Value* last_position(int64_t length, ScalarType index_type);

  // Makes the kernel refuse the launches in which the condition is false.
  void require(ir::Kernel& kernel, const ir::Value* condition, Span span, std::string message);

 private:
  using Key = std::tuple<ir::OpKind, ScalarType, uint64_t, ir::Values>;

  ir::Value* find_or_add(const Key& key, const ir::Attribute& attribute);

  ir::Kernel scratch_;
  std::map<Key, ir::Value*> known_;
  ir::ValueMap copies_;
};

}  // namespace tile
