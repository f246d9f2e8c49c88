#include "compiler/gradient/replay/saved_values.h"

#include <algorithm>

#include <fmt/format.h>
#include "compiler/analysis/accumulation.h"
#include "compiler/analysis/resources.h"
#include "compiler/analysis/uniformity.h"
#include "compiler/gradient/forward.h"
#include "compiler/gradient/pipelines/pipeline_uses.h"
#include "compiler/gradient/replay/carried_strides.h"
#include "compiler/gradient/replay/checkpoints.h"
#include "compiler/gradient/replay/memory_plan.h"
#include "compiler/gradient/rules/cancelling.h"
#include "compiler/gradient/rules/unroll_combiners.h"
#include "compiler/ir/printer.h"
#include "compiler/transform/combine_atomics.h"
#include "compiler/transform/dead_code.h"
#include "compiler/transform/normalize.h"
#include "compiler/transform/tape.h"
#include "compiler/transform/unshare_tiles.h"

namespace tile::gradient {
namespace {

constexpr size_t kMostCandidates = 256;

class Chooser {
 public:
  Chooser(Kernel& kernel, const Wanted& wanted, const SavingPolicy& policy, bool has_softmax)
      : kernel_(kernel),
        policy_(policy),
        has_softmax_(has_softmax),
        needed_(needed_in(kernel, Flow(kernel), wanted)),
        memory_(kernel),
        tapes_(kernel) {}

  // In the kernel's order.
  Values choose() {
    visit(kernel_.body, nullptr);
    return chosen_;
  }
  bool is_worth_a_launch(const Value* value) const { return worth_a_launch_.contains(value); }
  Tapes& tapes() { return tapes_; }

 private:
  void add(std::span<Value* const> values) {
    std::ranges::copy_if(values, std::back_inserter(chosen_),
                         [&](const Value* value) { return tapes_.can_hold(value); });
  }

  static bool is_short(const Op& loop) {
    return loop.kind == OpKind::For &&
           constant_int(ForOp(loop).stop()).value_or(kFewIterations + 1) <= kFewIterations;
  }

  bool is_reversed(const Op& loop) const {
    bool found = std::ranges::any_of(loop.results, [&](Value* v) { return needed_.contains(v); });
    walk(loop.regions[0],
         [&](const Op& op) { found |= writes_memory(op) && needed_.contains(buffer_of(op)); });
    return found;
  }

  bool has_state(const Op& loop) const {
    const auto kinds = accumulations_of(kernel_, loop);
    return !kinds || std::ranges::count(*kinds, ScalarOp::Add) < std::ssize(*kinds);
  }

  // Without a tape, reading it again takes a replay, or cannot be done.
  bool is_overwritten(const Op& load, const Op& loop) const {
    const MemoryPlan::Replay& replay = memory_.replay_of(loop);
    const int buffer = buffer_of(load);
    return memory_.is_changing(load) &&
           (replay.lost.contains(buffer) || (replay.rewritten.contains(buffer) && !is_short(loop) &&
                                             !kernel_.buffers[buffer].is_shared()));
  }

  bool is_costly(const Op& op) const {
    if (is_loop(op)) return !is_short(op) || contains(op.regions[0], OpKind::Matmul);
    // A block's registers do not hold such a tile, so another reduction means another pass.
    return op.kind == OpKind::Reduce && largest_size(op) > kMaxSummedInRegisters;
  }

  // Beside the adjoint's own work, a softmax's stages do not fit shared memory, nor a large
  // accumulator the registers.
  bool crowds_adjoint(const Op& op) const {
    return is_loop(op) && contains(op.regions[0], OpKind::Matmul) &&
           (has_softmax_ || largest_size(op) > kMaxSummedInRegisters);
  }

  void visit(Region& region, const Op* loop) {
    for (Op& op : region.ops) {
      const bool is_taped =
          op.kind == OpKind::For && !is_short(op) && is_reversed(op) && has_state(op);
      if (is_taped) add(LoopOp(op).carried());
      if (op.kind == OpKind::For || op.kind == OpKind::If) {
        for (Region& inner : op.regions) visit(inner, op.kind == OpKind::For ? &op : loop);
      }
      const bool is_lost = op.kind == OpKind::Load && loop != nullptr && is_overwritten(op, *loop);
      const bool gains = loop == nullptr && (policy_.trains ? is_costly(op) : crowds_adjoint(op));
      if (is_taped || is_lost || gains) add(op.results);
      if (gains) worth_a_launch_.insert(op.results.begin(), op.results.end());
    }
  }

  Kernel& kernel_;
  const SavingPolicy& policy_;
  bool has_softmax_;
  Flow::Nodes needed_;
  MemoryPlan memory_;
  Tapes tapes_;
  Values chosen_;
  std::set<const Value*> worth_a_launch_;
};

// Whether the kernel only scales the tile and rounds it to bf16. Then no gradient feels it more
// than the result does, if the tile is saved in that type, which has the range of f32.
bool is_only_rounded(const Region& region, const Value* tile) {
  using enum ScalarOp;
  bool only = std::ranges::count(region.yields, tile) == 0;
  for (const Op& op : region.ops) {
    int uses = 0;
    for_each_use(op, [&](const Value* used) { uses += used == tile ? 1 : 0; });
    if (uses == 0 || (computes(op, Convert) && op.result()->type.element == ScalarType::BF16))
      continue;
    const bool passes = computes(op, Div) || (op.kind == OpKind::Detach && op.regions.empty());
    only &= uses == 1 && op.results.size() == 1 &&
            (computes(op, Mul) || (passes && source_of(op) == tile)) &&
            is_only_rounded(region, op.result());
  }
  return only;
}

Kernel writer_of(const Kernel& kernel, size_t own_parameters) {
  Kernel writer = clone(kernel);
  rewrite(writer.body, [&](Region&, Position op) {
    if (op->kind != OpKind::Detach || op->operands.size() != 2) return;
    const Value* read = op->operands[0];
    if (is_computed_by(read, ScalarOp::Convert)) read = source_of(*read->definition);
    if (!is_defined_by(read, OpKind::Load)) return;
    const int parameter = writer.buffers[buffer_of(*read->definition)].parameter;
    if (parameter >= static_cast<int>(own_parameters)) op->operands[0] = op->operands[1];
  });
  strip_rules(writer.body);
  canonicalize(writer);
  remove_dead_code(writer);
  analyze_uniformity(writer);
  return writer;
}

void save_values(Prepared& prepared, const Wanted& wanted, const SavingPolicy& policy) {
  Kernel& kernel = prepared.kernel;
  analyze_uniformity(kernel);
  Chooser chooser(kernel, wanted, policy, !prepared.unmasked.empty());
  const Values chosen = chooser.choose();
  const Nesting& nesting = chooser.tapes().nesting();
  for (int number = 0; number < std::ssize(chosen) && chosen.size() <= kMostCandidates; ++number) {
    if (policy.only && !policy.only->contains(number)) continue;
    Value* value = chosen[number];
    const Op& maker = value->definition != nullptr ? *value->definition : *nesting.of(value).owner;
    const Cursor made = nesting.cursor_in(*nesting.of(maker).region, maker);
    Region& region = value->definition != nullptr ? *made.region : made.op->regions[0];
    Builder out(kernel, region,
                value->definition != nullptr ? std::next(made.op) : region.ops.begin());
    out.set_span(maker.span);
    const bool repeats = value->definition == nullptr || nesting.enclosing_loop(maker) != nullptr;
    Tape tape = chooser.tapes().declare(out, value);
    if (!repeats && value->type.element == ScalarType::F32 &&
        long_axes(value->type.shape).size() > 1 && !value->layout && is_only_rounded(region, value))
      tape.type.element = kernel.buffers.back().element = kernel.parameters.back().type =
          ScalarType::BF16;
    Op& saved = out.add(OpKind::Detach, {}, {value->type});
    saved.result()->layout = value->layout;
    replace_uses(region, {{value, saved.result()}});
    out = Builder(kernel, region,
                  std::ranges::find_if(region.ops, [&](Op& op) { return &op == &saved; }));
    tape.write(out, out.convert(value, tape.type.element));
    saved.operands = {out.convert(tape.read(out), value->type.element), value};
    const char* holder = kernel.has_blocks && !tape.per_thread ? "block" : "thread";
    prepared.numbers.push_back(number);
    if (repeats || chooser.is_worth_a_launch(value)) prepared.gainful.insert(number);
    prepared.saved.push_back(
        {fmt::format("{}, {} bytes for each {}{}", to_string(tape.type), bytes_of(tape.type),
                     holder, repeats ? " and iteration" : ""),
         maker.span, repeats});
  }
  if (prepared.saved.empty()) return;
  prepared.writer = writer_of(kernel, wanted.size());
  for (Parameter& tape : std::span(kernel.parameters).subspan(wanted.size()))
    tape.permission = Permission::Read;
  remove_ops(kernel.body, [&](const Op& op) {
    return op.kind == OpKind::Store &&
           kernel.buffers[buffer_of(op)].parameter >= std::ssize(wanted);
  });
}

}  // namespace

Prepared prepare(const Kernel& primal, const Wanted& wanted, const SavingPolicy& policy) {
  Prepared prepared{clone(primal)};
  Kernel& kernel = prepared.kernel;
  normalize(kernel);
  carry_factors_of_strides(kernel);
  unroll_combiners(kernel, wanted);
  prepared.unmasked = settle_running_maxima(kernel);
  detach_cancelling(kernel);
  // A second launch would draw other tickets than the one that the gradients belong to.
  if (policy.saves && unrepeatable_op(kernel) == nullptr) {
    unshare_tiles(kernel);
    save_values(prepared, wanted, policy);
    // Only then do the tapes' thread indices merge with the kernel's, as footprints need.
    analyze_uniformity(kernel);
    remove_dead_code(kernel);
  }
  canonicalize(kernel);
  return prepared;
}

}  // namespace tile::gradient
