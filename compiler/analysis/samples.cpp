#include "compiler/analysis/samples.h"

#include <algorithm>
#include <unordered_set>
#include "compiler/analysis/host_values.h"

namespace tile {
namespace {

using namespace ir;
using enum ScalarOp;

constexpr ScalarType kWide = ScalarType::I64;
// Deeper arithmetic is no index, and would overflow the stack.
constexpr int kMaxDepth = 200;

}  // namespace

std::set<Counter> counters_of(const Nesting& nesting, const Value* value) {
  std::set<Counter> counters;
  std::unordered_set<const Value*> seen;
  for (std::vector pending{value}; !pending.empty();) {
    const Value* next = pending.back();
    pending.pop_back();
    if (!seen.insert(next).second) continue;
    const Op* op = next->definition;
    if (op == nullptr) {
      const auto induction = induction_of(nesting, next);
      if (!induction) continue;
      const Values& bounds = induction->loop->operands;
      counters.insert({induction->loop});
      pending.insert(pending.end(), {induction->start, bounds[0], bounds[1]});
    } else if (op->kind == OpKind::Tid || op->kind == OpKind::ThreadIndex) {
      counters.insert({.axis = op->kind == OpKind::Tid ? axis_of(*op) : Counter::kThreads});
    } else if (op->kind == OpKind::Compute || op->kind == OpKind::If || keeps_ends(*op)) {
      pending.insert(pending.end(), op->operands.begin(), op->operands.end());
      for (const Region& side : op->regions)
        pending.insert(pending.end(), side.yields.begin(), side.yields.end());
    }
  }
  return counters;
}

Sample Sample::with(const std::vector<Counter>& counters, End end) const {
  Sample other = *this;
  other.known_.clear();
  other.elements_.clear();
  for (const Counter counter : counters) {
    other.pinned_.erase(counter);
    other.ends_[counter] = end;
  }
  return other;
}

Value* Sample::value_of(const Value* value, End element) {
  const std::pair key(value, value->type.is_tile() ? element : End::First);
  if (const auto found = known_.find(key); found != known_.end()) return found->second;
  if (depth_ == kMaxDepth) return nullptr;
  ++depth_;
  Value* result = value->definition ? compute(value, element) : argument(value, element);
  --depth_;
  return known_[key] = result;
}

Value* Sample::compute(const Value* value, End element) {
  const Op& op = *value->definition;
  const ScalarType type = value->type.element;
  const auto apply = [&](ScalarOp kind, const Values& sources) -> Value* {
    Values operands;
    for (const Value* source : sources) {
      if (operands.emplace_back(value_of(source, element)) == nullptr) return nullptr;
    }
    return host_.compute(kind, type, operands);
  };
  const auto counted = [&](Counter counter, Value* total) {
    return total ? host_.convert(count_of(counter, host_.convert(total, kWide)), type) : nullptr;
  };
  switch (op.kind) {
    case OpKind::Constant:
      return host_.constant(op.get<Scalar>());
    case OpKind::Argument:
    case OpKind::Size:
    case OpKind::Processors:
      return host_.input(op);
    case OpKind::Tid:
      return counted({.axis = axis_of(op)},
                     value_of(grid_of(kernel_).operands[axis_of(op)], element));
    case OpKind::ThreadIndex:
      return counted({.axis = Counter::kThreads}, host_.integer(kWide, kernel_.threads));
    case OpKind::Iota:
      return element == End::First
                 ? host_.integer(type, 0)
                 : host_.convert(
                       host_.last_position(value->type.shape[axis_of(op)], kernel_.index_type),
                       type);
    case OpKind::Compute:
      return apply(op.get<ScalarOp>(), op.operands);
    case OpKind::If: {
      const auto slot = std::ranges::find(op.results, value) - op.results.begin();
      return apply(Select, {IfOp(op).condition(), IfOp(op).then().yields[slot],
                            IfOp(op).otherwise().yields[slot]});
    }
    case OpKind::Flip:
      return value->type.rank() == 1 ? value_of(source_of(op), opposite(element)) : nullptr;
    default:
      return keeps_ends(op) ? value_of(source_of(op), element) : nullptr;
  }
}

Value* Sample::element_of(const Value* value, const Values& coordinates) {
  if (!value->type.is_tile()) return value_of(value, End::First);
  const std::pair key(value, coordinates);
  if (const auto found = elements_.find(key); found != elements_.end()) return found->second;
  if (depth_ == kMaxDepth || value->definition == nullptr) return nullptr;
  ++depth_;
  Value* result = compute_element(*value->definition, coordinates);
  --depth_;
  return elements_[key] = result;
}

Value* Sample::compute_element(const Op& op, const Values& coordinates) {
  const Type& type = op.result()->type;
  if (op.kind == OpKind::Iota) return host_.convert(coordinates[axis_of(op)], type.element);
  if (op.kind == OpKind::Compute) {
    Values operands;
    for (const Value* source : op.operands) {
      if (operands.emplace_back(element_of(source, coordinates)) == nullptr) return nullptr;
    }
    return host_.compute(op.get<ScalarOp>(), type.element, operands);
  }
  if (!keeps_ends(op) && op.kind != OpKind::Flip) return nullptr;
  const Shape& shape = source_of(op)->type.shape;
  Values before(shape.size(), host_.integer(kWide, 0));
  size_t next = 0;
  for (int axis = 0; axis < type.rank() && !shape.empty(); ++axis) {
    if (op.kind == OpKind::Permute) {
      before[op.get<Axes>()[axis]] = coordinates[axis];
    } else if (op.kind == OpKind::Flip && axis == axis_of(op)) {
      before[axis] =
          host_(Sub, {host_.last_position(shape[axis], kernel_.index_type), coordinates[axis]});
    } else if (op.kind != OpKind::Reshape) {
      if (shape[axis] != 1) before[axis] = coordinates[axis];
    } else if (type.shape[axis] != 1) {
      // Only a reshape that adds or drops axes of one element is followed.
      while (shape[next] == 1) ++next;
      if (shape[next] != type.shape[axis]) return nullptr;
      before[next++] = coordinates[axis];
    }
  }
  return element_of(source_of(op), before);
}

Value* Sample::argument(const Value* value, End element) {
  const auto induction = induction_of(nesting_, value);
  Value* start = induction ? value_of(induction->start, element) : nullptr;
  if (start == nullptr || induction->step == nullptr) return start;
  Value* step = value_of(induction->step, element);
  Value* total = iterations_of(*induction->loop);
  if (step == nullptr || total == nullptr) return nullptr;
  Value* count = host_.convert(count_of({induction->loop}, total), value->type.element);
  return host_(induction->subtracts ? Sub : Add, {start, host_(Mul, {count, step})});
}

Value* Sample::count_of(Counter counter, Value* total) {
  Value* zero = host_.integer(kWide, 0);
  if (const auto pin = pinned_.find(counter); pin != pinned_.end())
    return host_(Rem, {host_(Max, {pin->second, zero}), total});
  const End end = ends_.contains(counter) ? ends_.at(counter) : end_;
  return end == End::First ? zero : host_(Sub, {total, host_.integer(kWide, 1)});
}

// It is 0 or less if there are none.
Value* Sample::iterations_of(const Op& loop) {
  if (!runs_to_its_end(loop)) return nullptr;
  Values bounds;
  for (const Value* bound : ForOp(loop).bounds()) {
    Value* known = value_of(bound, End::First);
    if (known == nullptr) return nullptr;
    bounds.push_back(host_.convert(known, kWide));
  }
  Value* step = bounds[2];
  Value* one = host_.integer(kWide, 1);
  Value* sign = host_(Max, {host_(Min, {step, one}), host_.integer(kWide, -1)});
  return host_(Div,
               {host_(Add, {host_(Sub, {bounds[1], bounds[0]}), host_(Sub, {step, sign})}), step});
}

Value* Sample::has_iterations(const Op& loop) {
  Value* total = iterations_of(loop);
  return total ? host_(Gt, {total, host_.integer(kWide, 0)}) : nullptr;
}

Value* Sample::has_blocks() {
  Value* all = host_.boolean(true);
  if (kernel_.is_pipeline) return all;
  for (const Value* extent : grid_of(kernel_).operands) {
    if (Value* known = value_of(extent, End::First))
      all = host_(And, {all, host_(Gt, {known, host_.integer(known->type.element, 0)})});
  }
  return all;
}

}  // namespace tile
