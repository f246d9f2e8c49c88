// A value is replaced only by an older one or a constant, and a uniform one never by a varying one,
// so levels stay true.
#include "compiler/transform/simplify.h"

#include <algorithm>
#include <map>

#include "compiler/ir/builder.h"
#include "compiler/ir/op_table.h"
#include "compiler/ir/query.h"

namespace tile {
namespace {

using namespace ir;

bool is_shareable(const Op& op) {
  return op.regions.empty() && op.results.size() == 1 && !is_access(op) &&
         op.kind != OpKind::Matmul && !has_trait(op, kEffect | kLanes | kScheduled);
}

// One that cannot be compared counts as different.
bool same_attribute(const Op& a, const Op& b) {
  return std::visit(
      [&]<class T>(const T& attribute) {
        if constexpr (std::equality_comparable<T> && !std::is_same_v<T, Pieces>)
          return attribute == b.get<T>();
        return false;
      },
      a.attribute);
}

// Of two shareable ops with one kind and the same operands.
bool same_result(const Op& a, const Op& b) {
  return a.result()->type == b.result()->type && a.result()->layout == b.result()->layout &&
         same_attribute(a, b);
}

// The operand that an integer or bool op leaves as it is, or that decides it alone.
Value* deciding_operand(ScalarOp op, Value* left, Value* right) {
  const auto constant = constant_of(right);
  if (!constant || is_float(constant->type)) return nullptr;
  const bool zero = constant->bits == 0;
  const bool ones = *constant == Scalar::from_int(constant->type, -1);
  switch (op) {
    case ScalarOp::Add:
    case ScalarOp::Sub:
    case ScalarOp::Xor:
    case ScalarOp::Shl:
    case ScalarOp::Shr:
      return zero ? left : nullptr;
    case ScalarOp::Mul:
    case ScalarOp::Div:
      return zero ? right : constant->bits == 1 ? left : nullptr;
    case ScalarOp::And:
      return zero ? right : ones ? left : nullptr;
    case ScalarOp::Or:
      return zero ? left : ones ? right : nullptr;
    default:
      return nullptr;
  }
}

bool commutes(ScalarOp op) {
  return op == ScalarOp::Add || op == ScalarOp::Mul || op == ScalarOp::And || op == ScalarOp::Or ||
         op == ScalarOp::Xor;
}

class Simplifier {
 public:
  explicit Simplifier(Kernel& kernel) : kernel_(kernel) {}

  void run() {
    do {
      again_ = false;
      simplify(kernel_.body);
    } while (again_);
  }

 private:
  using Key = std::pair<OpKind, Values>;

  void simplify(Region& region) {
    std::vector<std::multimap<Key, const Op*>::iterator> added;
    for (auto op = region.ops.begin(); op != region.ops.end();) {
      for (Value*& operand : op->operands) operand = resolve(operand);
      if (op->kind == OpKind::If && constant_of(IfOp(*op).condition())) {
        op = take_branch(region, op);
      } else if (Value* simpler = fold(region, op)) {
        replacements_[op->result()] = simpler;
        op = region.ops.erase(op);
      } else {
        if (is_shareable(*op))
          added.push_back(available_.emplace(Key{op->kind, op->operands}, &*op));
        for (Region& inner : op->regions) simplify(inner);
        forward_unchanged(*op);
        ++op;
      }
    }
    for (Value*& yield : region.yields) yield = resolve(yield);
    for (const auto& entry : added) available_.erase(entry);
  }

  Value* resolve(Value* value) const {
    while (replacements_.contains(value)) value = replacements_.at(value);
    return value;
  }

  static bool can_replace(const Value* old_value, const Value* new_value) {
    return old_value->type == new_value->type &&
           (!old_value->layout || old_value->layout == new_value->layout);
  }

  Position take_branch(Region& region, Position op) {
    Region& taken = op->regions[constant_of(IfOp(*op).condition())->bits != 0 ? 0 : 1];
    Builder builder(kernel_, taken, op->span);
    for (size_t i = 0; i < op->results.size(); ++i) {
      Value* value = taken.yields[i];
      if (!can_replace(op->results[i], value)) {
        value = builder.value(OpKind::Exchange, {value}, value->type);
        value->layout = op->results[i]->layout;
      }
      replacements_[op->results[i]] = value;
    }
    region.ops.splice(std::next(op), taken.ops);
    return region.ops.erase(op);
  }

  // Results that are the same whichever way control goes. Dead-code removal then drops them.
  void forward_unchanged(Op& op) {
    for (size_t i = 0; i < op.results.size(); ++i) {
      if (op.kind == OpKind::If && op.regions[0].yields[i] == op.regions[1].yields[i]) {
        forward(op.results[i], op.regions[0].yields[i]);
      } else if (is_loop(op)) {
        Value* initial = LoopOp(op).initial()[i];
        Value* argument = LoopOp(op).carried()[i];
        if (LoopOp(op).next()[i] != argument && LoopOp(op).next()[i] != initial) continue;
        again_ |= forward(argument, initial);
        forward(op.results[i], initial);
      }
    }
  }

  bool forward(const Value* old_value, Value* new_value) {
    return can_replace(old_value, new_value) && replacements_.emplace(old_value, new_value).second;
  }

  Value* fold(Region& region, Position position) {
    Op& op = *position;
    if (!is_shareable(op)) return nullptr;
    Value* simpler = op.kind == OpKind::Constant  ? constant(op.get<Scalar>())
                     : op.kind == OpKind::Compute ? fold_compute(region, position)
                                                  : fold_shape(op);
    if (simpler == op.result()) return nullptr;
    if (simpler != nullptr && can_replace(op.result(), simpler)) return simpler;
    const auto [first, last] = available_.equal_range({op.kind, op.operands});
    for (auto other = first; other != last; ++other) {
      Value* earlier = other->second->result();
      if (earlier->level == Level::Thread && op.result()->level != Level::Thread) continue;
      if (same_result(*other->second, op)) return earlier;
    }
    return nullptr;
  }

  // One for the whole kernel, so that equal constants are the same value everywhere.
  Value* constant(Scalar scalar) {
    Value*& value = constants_[{scalar.type, scalar.bits}];
    if (value == nullptr) {
      value = Builder(kernel_, kernel_.body, kernel_.body.ops.begin()).constant(scalar);
    }
    return value;
  }

  Value* fold_compute(Region& region, Position position) {
    Op& op = *position;
    const ScalarOp kind = op.get<ScalarOp>();
    std::vector<Scalar> constants;
    for (Value*& operand : op.operands) {
      if (is_defined_by(operand, OpKind::Splat)) operand = operand->definition->operands[0];
      if (const auto scalar = constant_of(operand)) constants.push_back(*scalar);
    }
    const Type type = op.result()->type;
    if (type.is_tile() &&
        std::ranges::none_of(op.operands, [](Value* v) { return v->type.is_tile(); })) {
      Builder builder(kernel_, region, position);
      op.operands = {builder.value(OpKind::Compute, op.operands, {type.element}, kind)};
      op.kind = OpKind::Splat;
      op.attribute = {};
      again_ = true;
      return nullptr;
    }
    if (constants.size() == op.operands.size())
      return constant(evaluate(kind, type.element, constants));
    if (kind == ScalarOp::Select) {
      const auto condition = constant_of(op.operands[0]);
      if (condition) return op.operands[condition->bits != 0 ? 1 : 2];
      return op.operands[1] == op.operands[2] ? op.operands[1] : nullptr;
    }
    if (kind == ScalarOp::Not && is_computed_by(source_of(op), ScalarOp::Not))
      return source_of(*source_of(op)->definition);
    if (op.operands.size() != 2) return nullptr;
    if (commutes(kind) && constant_of(op.operands[0])) std::swap(op.operands[0], op.operands[1]);
    return deciding_operand(kind, op.operands[0], op.operands[1]);
  }

  static Value* fold_shape(Op& op) {
    if (op.operands.empty()) return nullptr;
    Value*& source = op.operands[0];
    switch (op.kind) {
      case OpKind::Reshape:
        if (is_defined_by(source, OpKind::Reshape) && !source->layout) {
          source = source->definition->operands[0];
        }
        [[fallthrough]];
      case OpKind::Broadcast:
      case OpKind::Exchange:
        if (!is_defined_by(source, OpKind::Splat)) return source;
        op.kind = OpKind::Splat;
        source = source->definition->operands[0];
        return nullptr;
      case OpKind::Permute:
        return std::ranges::is_sorted(op.get<Axes>()) ? source : nullptr;
      case OpKind::Slice: {
        const bool in_place = std::ranges::all_of(
            origin_of(op), [](Value* origin) { return constant_int(origin) == 0; });
        return in_place ? source : nullptr;
      }
      default:
        return nullptr;
    }
  }

  Kernel& kernel_;
  ValueMap replacements_;
  std::multimap<Key, const Op*> available_;
  std::map<std::pair<ScalarType, uint64_t>, Value*> constants_;
  bool again_ = false;
};

}  // namespace

void simplify(Kernel& kernel) { Simplifier(kernel).run(); }

}  // namespace tile
