#include "compiler/analysis/host_values.h"

#include <unordered_set>

#include "compiler/ir/op_table.h"

namespace tile {

using namespace ir;

bool host_can_compute(const Value* value) {
  std::unordered_set<const Value*> seen{value};
  for (std::vector pending{value}; !pending.empty();) {
    const Op* op = pending.back()->definition;
    pending.pop_back();
    if (op == nullptr || (!has_trait(*op, kLaunchInput) && op->kind != OpKind::Compute))
      return false;
    for (const Value* operand : op->operands) {
      if (seen.insert(operand).second) pending.push_back(operand);
    }
  }
  return true;
}

Value* copy_for_host(Builder& out, const Value* value, ValueMap& copies) {
  if (copies.contains(value)) return copies.at(value);
  for (const Value* operand : value->definition->operands) copy_for_host(out, operand, copies);
  return out.copy(*value->definition, copies).result();
}

}  // namespace tile
