#include "compiler/analysis/padding_values.h"

#include <algorithm>
#include <cmath>
#include <unordered_set>
#include "compiler/analysis/combiners.h"
#include "compiler/analysis/host_values.h"

namespace tile {
namespace {

using namespace ir;
using enum ScalarOp;

bool equals(const PaddingValue& padding, double number) {
  const auto* known = std::get_if<Scalar>(&padding);
  return known && known->as_double() == number;
}

bool is_even(const PaddingValue& padding) {
  const auto* known = std::get_if<Scalar>(&padding);
  return known && std::fmod(known->as_double(), 2) == 0;
}

bool is_identity(ScalarOp op, Scalar value) {
  switch (op) {
    case Add:
    case Or:
    case Xor:
      return value.as_double() == 0;
    case Mul:
      return value.as_double() == 1;
    case And:
      return value == Scalar::from_int(value.type, -1);
    case Min:
      return value == Scalar::highest(value.type);
    case Max:
      return value == Scalar::lowest(value.type);
    default:
      return false;
  }
}

// The values that a loop's result or carried value starts from and goes on with; else none.
Values sources_in_loop(const Nesting& nesting, const Value* value) {
  const Op* op = value->definition ? value->definition : nesting.of(value).owner;
  if (!is_loop(*op)) return {};
  const Region& body = op->regions[0];
  const Values& list = value->definition ? op->results : body.arguments;
  const ptrdiff_t from_end = list.end() - std::ranges::find(list, value);
  if (from_end > std::ssize(op->results)) return {};
  return {op->operands.end()[-from_end], body.yields.end()[-from_end]};
}

// As a running maximum beats what it starts from. A value that is met again is assumed to.
bool beats_by_induction(const Nesting& nesting, ScalarOp op, const Value* value, Scalar constant,
                        std::vector<const Value*> assumed = {}) {
  constexpr size_t kMostDepth = 8;
  const PaddingValue known = unpadded(value);
  if (const auto* own = std::get_if<Scalar>(&known))
    return evaluate(op, own->type, std::array{*own, constant}) == *own;
  if (std::ranges::count(assumed, value) > 0) return true;
  if (assumed.size() == kMostDepth) return false;
  assumed.push_back(value);
  const auto beats = [&](const Value* source) {
    return beats_by_induction(nesting, op, source, constant, assumed);
  };
  if (is_computed_by(value, op)) return std::ranges::any_of(value->definition->operands, beats);
  if (value->definition &&
      (keeps_ends(*value->definition) ||
       (value->definition->kind == OpKind::Reduce && simple_combiner(*value->definition) == op)))
    return beats(source_of(*value->definition));
  const Values sources = sources_in_loop(nesting, value);
  return !sources.empty() && std::ranges::all_of(sources, beats);
}

// As the factors of `(v - m) * (v - m)` are, which nothing has merged yet.
bool are_equal(const Value* a, const Value* b, int depth = 4) {
  if (a == b || (constant_of(a) && constant_of(a) == constant_of(b))) return true;
  const Op* x = a->definition;
  const Op* y = b->definition;
  if (depth == 0 || x == nullptr || y == nullptr || x->kind != y->kind || a->type != b->type)
    return false;
  const bool does_the_same =
      x->kind == OpKind::Compute
          ? computes(*y, x->get<ScalarOp>())
          : x->kind == OpKind::Splat || x->kind == OpKind::Broadcast || x->kind == OpKind::Reshape;
  return does_the_same &&
         std::ranges::equal(x->operands, y->operands, [&](const Value* p, const Value* q) {
           return are_equal(p, q, depth - 1);
         });
}

class Signs {
 public:
  explicit Signs(const Nesting& nesting) : nesting_(nesting) {}

  // A value that is met again is assumed to pass: that is induction over a loop.
  bool is_never_negative(const Value* value) {
    constexpr size_t kMostValues = 256;
    const ScalarType type = value->type.element;
    if (!is_float(type) && !is_signed(type)) return true;
    if (const auto known = constant_of(value)) return known->as_double() >= 0;
    if (!assumed_.insert(value).second) return true;
    const bool passes = assumed_.size() < kMostValues && follows(value);
    if (!passes) assumed_.erase(value);
    return passes && --budget_ > 0;
  }

 private:
  bool all_pass(std::span<Value* const> values) {
    return std::ranges::all_of(values,
                               [&](const Value* value) { return is_never_negative(value); });
  }

  bool follows(const Value* value) {
    if (--budget_ <= 0) return false;
    if (const Values sources = sources_in_loop(nesting_, value); !sources.empty())
      return all_pass(sources);
    const Op* op = value->definition;
    if (op == nullptr) return false;
    if (op->kind == OpKind::Compute) return follows(op->get<ScalarOp>(), op->operands);
    if (op->kind == OpKind::Reduce)
      return simple_combiner(*op) && simple_combiner(*op) != Xor && all_pass(op->operands);
    return (keeps_ends(*op) || op->kind == OpKind::Flip || op->kind == OpKind::Detach) &&
           is_never_negative(op->operands[0]);
  }

  // As v is in `where(v > 0, v, 0)`, and -v in `where(v < 0, -v, v)`.
  bool is_chosen_by_sign(const Values& choice, size_t side) {
    const Value* test = choice[0];
    const Value* chosen = choice[side];
    const bool is_above = is_computed_by(test, Gt) || is_computed_by(test, Ge);
    if ((is_above || is_computed_by(test, Lt) || is_computed_by(test, Le)) &&
        equals(unpadded(test->definition->operands[1]), 0)) {
      const Value* tested = test->definition->operands[0];
      const bool is_negated =
          is_computed_by(chosen, Neg) && chosen->definition->operands[0] == tested;
      if (is_above == (side == 1) ? chosen == tested : is_negated) return true;
    }
    return is_never_negative(chosen);
  }

  bool follows(ScalarOp op, const Values& operands) {
    switch (op) {
      case Abs:
      case Sqrt:
      case Rsqrt:
      case FastRsqrt:
      case Exp:
      case Exp2:
      case FastExp:
      case FastExp2:
      case Popcount:
        return true;
      case Max:
        return is_never_negative(operands[0]) || is_never_negative(operands[1]);
      case Select:
        return is_chosen_by_sign(operands, 1) && is_chosen_by_sign(operands, 2);
      case Pow:
        return is_even(unpadded(operands[1])) || is_never_negative(operands[0]);
      case Mul:
        return are_equal(operands[0], operands[1]) || all_pass(operands);
      case Add:
      case Div:
      case FastDiv:
      case Log1p:
      case Tanh:
      case Min:
      case Convert:
      case Floor:
      case Ceil:
      case Round:
        return all_pass(operands);
      default:
        return false;
    }
  }

  const Nesting& nesting_;
  std::unordered_set<const Value*> assumed_;
  int budget_ = 1024;
};

// Of a constant and something that is not known.
PaddingValue fold_with_constant(const Nesting& nesting, ScalarOp op, Scalar known,
                                const PaddingValue& other, bool is_left) {
  const double number = known.as_double();
  const bool absorbs =
      (number == 0 && (op == Mul || op == And)) ||
      (number == 0 && is_left && (op == Div || op == FastDiv || op == Shl || op == Shr)) ||
      (op == Or && is_identity(And, known)) ||
      (std::isinf(number) &&
       (op == Add || (op == Sub && is_left) || op == (number > 0 ? Max : Min)));
  if (absorbs) return known;
  const auto* value = std::get_if<const Value*>(&other);
  const ScalarOp combining = op == Sub && !is_left ? Add : op;
  return value && is_neutral(nesting, combining, known, *value) ? other : PaddingValue();
}

PaddingValue fold_constants(const Nesting& nesting, ScalarOp op, ScalarType result,
                            std::span<const PaddingValue> operands) {
  std::vector<Scalar> constants;
  for (const PaddingValue& operand : operands) {
    if (const auto* known = std::get_if<Scalar>(&operand)) constants.push_back(*known);
  }
  if (constants.size() == operands.size()) return evaluate(op, result, constants);
  if (op == Select) {
    if (std::holds_alternative<Scalar>(operands[0]))
      return operands[equals(operands[0], 0) ? 2 : 1];
    return operands[1] == operands[2] ? operands[1] : PaddingValue();
  }
  if (op == Fma) {
    const PaddingValue product = fold_constants(nesting, Mul, result, operands.first(2));
    return fold_constants(nesting, Add, result, std::array{product, operands[2]});
  }
  if (operands.size() != 2 || constants.empty()) return {};
  const bool is_left = std::holds_alternative<Scalar>(operands[0]);
  return fold_with_constant(nesting, op, constants[0], operands[is_left ? 1 : 0], is_left);
}

Value* on_host(const PaddingContext& context, const PaddingValue& padding) {
  if (const auto* constant = std::get_if<Scalar>(&padding)) return context.host.constant(*constant);
  if (const auto* known = std::get_if<KnownAtLaunch>(&padding)) return known->value;
  const auto* other = std::get_if<const Value*>(&padding);
  const Value* source = other ? *other : nullptr;
  if (source && is_defined_by(source, OpKind::Splat)) source = source->definition->operands[0];
  if (source == nullptr || source->level != Level::Launch || !host_can_compute(source))
    return nullptr;
  return Sample(context.kernel, context.nesting, context.host, End::First)
      .value_of(source, End::First);
}

class MapInterpreter {
 public:
  explicit MapInterpreter(const PaddingContext& context) : context_(context) {}

  MappedPadding run(const Region& function, std::span<const PaddingValue> elements) {
    for (size_t i = 0; i < elements.size(); ++i) {
      if (!std::holds_alternative<const Value*>(elements[i]))
        padded_[function.arguments[i]] = elements[i];
    }
    run(function);
    for (const Value* yield : function.yields) {
      const PaddingValue result = of(yield);
      result_.results.push_back(std::holds_alternative<Scalar>(result) ? result : PaddingValue());
    }
    return result_;
  }

 private:
  PaddingValue of(const Value* value) const {
    const auto found = padded_.find(value);
    return found == padded_.end() ? unpadded(value) : found->second;
  }
  bool any_is_padded(const Values& values) const {
    return std::ranges::any_of(values, [&](const Value* value) { return padded_.contains(value); });
  }

  // The one that gives the op's results for padded elements, if that is known.
  const Region* region_taken(const Op& op) const {
    if (op.kind == OpKind::Asm && any_is_padded(op.operands)) return op.regions.data();
    const PaddingValue test = op.kind == OpKind::If ? of(op.operands[0]) : PaddingValue();
    const auto* holds = std::get_if<Scalar>(&test);
    return holds ? &op.regions[holds->bits != 0 ? 0 : 1] : nullptr;
  }

  void run(const Region& region) {
    for (const Op& op : region.ops) {
      if (is_access(op) && writes_memory(op) && any_is_padded(address_of(op)) &&
          !is_idle_write(op, of(op.operands.back())))
        result_.harmful_write = &op;
      if (const Region* taken = region_taken(op)) {
        run(*taken);
        for (size_t i = 0; i < op.results.size(); ++i)
          padded_[op.results[i]] = of(taken->yields[i]);
        continue;
      }
      for (const Region& inner : op.regions) run(inner);
      if (!any_is_padded(op.operands)) continue;
      for (const Value* result : op.results) padded_[result] = {};
      if (op.kind != OpKind::Compute) continue;
      std::vector<PaddingValue> operands;
      for (const Value* operand : op.operands) operands.push_back(of(operand));
      padded_[op.result()] =
          fold_padding(context_, op.get<ScalarOp>(), op.result()->type.element, operands);
    }
  }

  const PaddingContext& context_;
  std::unordered_map<const Value*, PaddingValue> padded_;
  MappedPadding result_;
};

}  // namespace

PaddingValue unpadded(const Value* value) {
  const Value* source = value;
  while (source->definition && keeps_ends(*source->definition))
    source = source->definition->operands[0];
  const auto known = constant_of(source);
  return known ? PaddingValue(*known) : value;
}

PaddingValue fold_padding(const PaddingContext& context, ScalarOp op, ScalarType result,
                          std::span<const PaddingValue> operands) {
  const PaddingValue folded = fold_constants(context.nesting, op, result, operands);
  if (!std::holds_alternative<std::monostate>(folded)) return folded;
  Values known;
  for (const PaddingValue& operand : operands) {
    if (known.emplace_back(on_host(context, operand)) == nullptr) return {};
  }
  return KnownAtLaunch{context.host.compute(op, result, known)};
}

bool is_extreme(const PaddingValue& padding) {
  constexpr double kHuge = 1e9;
  constexpr double kHugeHalf = 6e4;
  const auto* known = std::get_if<Scalar>(&padding);
  return known &&
         std::abs(known->as_double()) >= (known->type == ScalarType::F16 ? kHugeHalf : kHuge);
}

bool always_beats(const Nesting& nesting, ScalarOp op, const Value* value, Scalar constant) {
  return (op == Min || op == Max) &&
         (beats_by_induction(nesting, op, value, constant) ||
          (op == Max && constant.as_double() <= 0 && Signs(nesting).is_never_negative(value)));
}

bool is_neutral(const Nesting& nesting, ScalarOp op, const PaddingValue& padding,
                const Value* tile) {
  const auto* known = std::get_if<Scalar>(&padding);
  return known && (is_identity(op, *known) || always_beats(nesting, op, tile, *known) ||
                   (is_extreme(padding) && op == (known->as_double() < 0 ? Max : Min)));
}

bool spoils(const Nesting& nesting, ScalarOp op, const PaddingValue& padding, const Value* tile) {
  constexpr double kNegligible = 1e-9;
  const auto* known = std::get_if<Scalar>(&padding);
  if (known == nullptr || is_neutral(nesting, op, padding, tile)) return false;
  if (op != Min && op != Max) return op != Add || !(std::abs(known->as_double()) < kNegligible);
  return is_extreme(padding) || std::isnan(known->as_double()) ||
         (op == Min && always_beats(nesting, Max, tile, *known));
}

Value* is_neutral_at_launch(const PaddingContext& context, ScalarOp op, const PaddingValue& padding,
                            const Value* tile) {
  Value* known = std::holds_alternative<Scalar>(padding) ? nullptr : on_host(context, padding);
  if (known == nullptr) return nullptr;
  const ScalarType type = known->type.element;
  LaunchValues& host = context.host;
  Value* neutral = host.boolean(false);
  for (const Scalar each :
       {Scalar{type, 0}, Scalar::from_int(type, 1), Scalar::lowest(type), Scalar::highest(type)}) {
    if (is_neutral(context.nesting, op, each, tile))
      neutral = host(Or, {neutral, host(Eq, {known, host.constant(each)})});
  }
  return neutral;
}

std::optional<ScalarOp> accumulating_op(const Op& write) {
  // In the order of AtomicOp.
  constexpr std::array kOps{Add, Min, Max, And, Or, Xor};
  const auto index = static_cast<size_t>(write.get<Access>().atomic);
  if (write.kind != OpKind::Atomic || index >= kOps.size()) return std::nullopt;
  return kOps[index];
}

MappedPadding map_padding(const PaddingContext& context, const Op& map,
                          std::span<const PaddingValue> elements) {
  return MapInterpreter(context).run(map.regions[0], elements);
}

bool is_idle_write(const Op& write, const PaddingValue& value) {
  const auto* known = std::get_if<Scalar>(&value);
  const std::optional<ScalarOp> op = accumulating_op(write);
  return known && op && is_identity(*op, *known);
}

}  // namespace tile
