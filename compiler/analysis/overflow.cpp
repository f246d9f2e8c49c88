#include "compiler/analysis/overflow.h"

#include <algorithm>
#include <bit>

#include "compiler/analysis/backward_slice.h"
#include "compiler/analysis/samples.h"

namespace tile {
namespace {

using namespace ir;
using enum ScalarOp;

constexpr ScalarType kWide = ScalarType::I64;
// Of the copies that unrolling makes of one expression, only so many at each end are checked.
constexpr size_t kCopiesChecked = 16;

// What an integer is made from. Of two operands, the later kind decides.
enum class Source : uint8_t { Constant, Size, Index, Other };

class Sources {
 public:
  Sources(const Kernel& kernel, const Nesting& nesting) : nesting_(nesting), sizes_(kernel.body) {
    walk(kernel.body, [&](const Op& op) {
      if (op.kind == OpKind::Grid || op.kind == OpKind::Extents) sizes_.add(op);
      for (const Value* result : op.results)
        extents_.insert(result->type.shape.begin(), result->type.shape.end());
      if (op.kind != OpKind::Extents) return;
      for (const Value* extent : op.operands) extents_.insert(constant_int(extent).value_or(1));
    });
    extents_.insert(kernel.threads);
    find_positions(kernel);
    walk(kernel.body, [&](const Op& op) {
      if (op.kind == OpKind::For) {
        for (const Value* argument : op.regions[0].arguments)
          sources_[argument] = of_argument(argument);
      }
      if (op.results.size() == 1) sources_[op.result()] = of_result(op);
    });
  }

  Source of(const Value* value) const {
    if (constant_of(value)) return Source::Constant;
    const auto found = sources_.find(value);
    return found == sources_.end() ? Source::Other : found->second;
  }

 private:
  // A hash is cut down by `%` or `&` before it picks an element.
  void find_positions(const Kernel& kernel) {
    std::vector<const Value*> pending;
    walk(kernel.body, [&](const Op& op) {
      for (size_t i = 0; is_access(op) && i < op.get<Access>().axes.size(); ++i)
        pending.push_back(AccessOp(op).position(i));
    });
    while (!pending.empty()) {
      const Op* op = pending.back()->definition;
      pending.pop_back();
      if (op == nullptr || !positions_.insert(op).second) continue;
      if (computes(*op, Add) || computes(*op, Sub) || computes(*op, Mul) || computes(*op, Div) ||
          computes(*op, Shl) || keeps_ends(*op))
        pending.insert(pending.end(), op->operands.begin(), op->operands.end());
    }
  }

  // A loop with constant bounds counts nothing that grows with the launch.
  Source of_argument(const Value* argument) const {
    const auto induction = induction_of(nesting_, argument);
    if (!induction || ForOp(*induction->loop).index() != argument) return Source::Other;
    const Source bounds = std::max(of(induction->start), of(ForOp(*induction->loop).stop()));
    return bounds == Source::Size ? Source::Index : bounds;
  }

  Source of_result(const Op& op) const {
    switch (op.kind) {
      case OpKind::Iota:
      case OpKind::ThreadIndex:
        return Source::Constant;
      case OpKind::Size:
      case OpKind::Processors:
        return Source::Size;
      case OpKind::Argument:
        return sizes_.contains(op) ? Source::Size : Source::Other;
      case OpKind::Tid:
        return Source::Index;
      case OpKind::Compute:
        return of_arithmetic(op);
      default:
        return keeps_ends(op) ? of(op.operands[0]) : Source::Other;
    }
  }

  Source of_arithmetic(const Op& op) const {
    const ScalarOp kind = op.get<ScalarOp>();
    if (kind != Add && kind != Sub && kind != Mul && kind != Div && kind != Rem && kind != Min &&
        kind != Max && kind != Shl && kind != Shr && kind != Select && kind != Neg)
      return Source::Other;
    Source source = Source::Constant;
    for (const Value* operand : std::span(op.operands).subspan(kind == Select ? 1 : 0))
      source = std::max(source, of(operand));
    if (positions_.contains(&op)) return source;
    const bool scrambles = std::ranges::any_of(op.operands, [&](const Value* operand) {
      const auto number = constant_int(operand);
      if (!number) return false;
      const auto bits = static_cast<uint64_t>(*number);  // The least i64 has no `abs`.
      return is_hash_constant(kind, *number < 0 ? -bits : bits, source);
    });
    return scrambles || (kind == Shl && source == Source::Index) ? Source::Other : source;
  }

  bool is_hash_constant(ScalarOp kind, uint64_t number, Source source) const {
    if (kind == Add || kind == Sub) return number > 1 << 24;
    const uint64_t small = source == Source::Index ? 16 : 1 << 16;
    return kind == Mul && number > small && !std::has_single_bit(number) &&
           !is_product_of_extents(static_cast<int64_t>(number));
  }

  // Of one or two compile-time extents, as `H * D` is.
  bool is_product_of_extents(int64_t number) const {
    return std::ranges::any_of(extents_, [&](int64_t extent) {
      return extent > 0 && number % extent == 0 &&
             (number == extent || extents_.contains(number / extent));
    });
  }

  const Nesting& nesting_;
  BackwardSlice sizes_;  // The scalar parameters that an extent uses are sizes too.
  std::set<int64_t> extents_;
  std::set<const Op*> positions_;
  std::unordered_map<const Value*, Source> sources_;
};

std::vector<const Op*> growing_ops(const Kernel& kernel, const Nesting& nesting) {
  const Sources sources(kernel, nesting);
  std::map<std::pair<const char*, size_t>, std::vector<const Op*>> by_expression;
  walk(kernel.body, [&](const Op& op) {
    if (!computes(op, Add) && !computes(op, Sub) && !computes(op, Mul) && !computes(op, Shl))
      return;
    const Source source = sources.of(op.result());
    if (op.result()->type.element != ScalarType::I32 ||
        (source != Source::Size && source != Source::Index))
      return;
    const std::string_view text = op.span ? op.span.text() : "";
    auto& copies = by_expression[{text.data(), text.size()}];
    if (copies.size() == 2 * kCopiesChecked) copies.erase(copies.begin() + kCopiesChecked);
    copies.push_back(&op);
  });
  std::vector<const Op*> ops;
  for (const auto& [expression, copies] : by_expression)
    ops.insert(ops.end(), copies.begin(), copies.end());
  std::ranges::sort(ops, {}, [&](const Op* op) { return nesting.of(*op).first; });
  return ops;
}

// Null if only the device knows.
Value* wraps(const Op& op, Sample& sample, End element, LaunchValues& host) {
  Value* left = sample.value_of(op.operands[0], element);
  Value* right = sample.value_of(op.operands[1], element);
  if (left == nullptr || right == nullptr) return nullptr;
  Value* exact = host(op.get<ScalarOp>(), {host.convert(left, kWide), host.convert(right, kWide)});
  return host(Ne, {exact, host.convert(sample.value_of(op.result(), element), kWide)});
}

using Choices = std::unordered_map<const Op*, std::pair<Value*, bool>>;

// The ops that serve only one side of a `where` that the launch decides, with its condition.
Choices find_choices(const Kernel& kernel) {
  const auto uses = count_uses(kernel);
  Choices choices;
  walk(kernel.body, [&](const Op& op) {
    if (!computes(op, Select) || op.operands[0]->level != Level::Launch) return;
    for (const int side : {1, 2}) {
      for (Values pending{op.operands[side]}; !pending.empty();) {
        const Value* value = pending.back();
        pending.pop_back();
        if (!is_defined_by(value, OpKind::Compute) || uses.at(value) > 1 ||
            !choices.try_emplace(value->definition, op.operands[0], side == 1).second)
          continue;
        pending.insert(pending.end(), value->definition->operands.begin(),
                       value->definition->operands.end());
      }
    }
  });
  return choices;
}

// A test of an index is passed over: it may fail in the last block, and hold in the one before.
Value* may_run(const Op& op, Sample& sample, const Nesting& nesting, const Choices& choices,
               LaunchValues& host) {
  Value* runs = sample.has_blocks();
  for (const Op* loop = nesting.enclosing_loop(op); loop; loop = nesting.enclosing_loop(*loop)) {
    if (Value* known = sample.has_iterations(*loop)) runs = host(And, {runs, known});
  }
  auto conditions = nesting.conditions_of(op);
  if (choices.contains(&op)) conditions.push_back(choices.at(&op));
  for (const auto& [condition, holds] : conditions) {
    Value* known =
        condition->level == Level::Launch ? sample.value_of(condition, End::First) : nullptr;
    if (known != nullptr) runs = host(And, {runs, holds ? known : host(Not, {known})});
  }
  return runs;
}

}  // namespace

std::vector<Overflow> find_overflows(const Kernel& kernel, LaunchValues& host) {
  std::vector<Overflow> overflows;
  if (kernel.index_type != ScalarType::I32) return overflows;
  const Nesting nesting(kernel.body);
  std::array samples{Sample(kernel, nesting, host, End::First),
                     Sample(kernel, nesting, host, End::Last)};
  const Choices choices = find_choices(kernel);
  for (const Op* op : growing_ops(kernel, nesting)) {
    Value* fails = host.boolean(false);
    for (const End end : {End::First, End::Last}) {
      Sample& sample = samples[static_cast<size_t>(end)];
      if (Value* known = wraps(*op, sample, end, host))
        fails = host(Or, {fails, host(And, {known, may_run(*op, sample, nesting, choices, host)})});
    }
    overflows.push_back({op, host(Not, {fails})});
  }
  return overflows;
}

}  // namespace tile
