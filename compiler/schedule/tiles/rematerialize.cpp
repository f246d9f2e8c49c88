#include <algorithm>

#include "compiler/ir/query.h"
#include "compiler/ir/rewrite.h"
#include "compiler/schedule/passes.h"

namespace tile {
namespace {

using namespace ir;

// An exchange costs a store, a load and a wait for each item: about this many simple instructions.
constexpr int kMaxCopiedOps = 12;

bool is_cheap(const Op& op) {
  switch (op.kind) {
    case OpKind::Splat:
    case OpKind::Iota:
    case OpKind::Broadcast:
    case OpKind::Permute:
    case OpKind::Reshape:
      return true;
    case OpKind::Compute:
      return op.get<ScalarOp>() <= ScalarOp::Fma;
    default:
      return false;
  }
}

class Rematerializer {
 public:
  explicit Rematerializer(Kernel& kernel) : kernel_(kernel) {}

  void run(Region& region) {
    for (auto op = region.ops.begin(); op != region.ops.end(); ++op) {
      // An Extract may be under varying control, where no tile can be made.
      if (note_if_cheap(*op) || op->kind == OpKind::Extract) continue;
      for (Value*& operand : op->operands) operand = copy(operand, region, op);
      for (Region& inner : op->regions) run(inner);
    }
    for (Value*& yield : region.yields) yield = copy(yield, region, region.ops.end());
  }

 private:
  bool note_if_cheap(const Op& op) {
    if (!is_cheap(op) || !op.result()->type.is_tile() || op.result()->layout) return false;
    int size = 1;
    for (const Value* operand : op.operands) {
      if (!operand->type.is_tile()) continue;
      if (!sizes_.contains(operand)) return false;
      size += sizes_.at(operand);
    }
    if (size > kMaxCopiedOps) return false;
    sizes_[op.result()] = size;
    return true;
  }

  Value* copy(Value* value, Region& region, Position position) {
    if (!sizes_.contains(value)) return value;
    ValueMap map;
    for (Value* operand : value->definition->operands)
      map[operand] = copy(operand, region, position);
    return clone(kernel_, *value->definition, region, position, map).result();
  }

  Kernel& kernel_;
  std::unordered_map<const Value*, int> sizes_;  // The ops that each cheap tile takes to compute.
};

}  // namespace

void rematerialize(ScheduledKernel& kernel, const PassContext& /*context*/) {
  Rematerializer(kernel).run(kernel.body);
}

}  // namespace tile
