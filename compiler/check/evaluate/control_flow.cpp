#include <algorithm>

#include "compiler/check/evaluate/evaluator.h"
#include "compiler/check/evaluate/types.h"
#include "compiler/check/limits.h"
#include "compiler/check/values/conversions.h"
#include "compiler/check/values/expect.h"

namespace tile::check {
namespace {

__int128_t exact(const Number& known) {
  if (known.literal()) return known.literal()->integer;
  return is_signed(known.type()) ? __int128_t{known.constant()->as_int()}
                                 : __int128_t{known.constant()->bits};
}

void leave_loop(Flow& flow) { flow.skipping = flow.leaving = Number::boolean(true); }

}  // namespace

void Evaluator::execute(const ast::If& node) {
  const Number condition = expect_condition(out, operand(*node.condition));
  if (condition.is_known()) return run_block(condition.is_true() ? node.then : node.otherwise);
  out.span = at(node.condition->span);
  branch(
      out, scope().state, condition, [&] { run_block(node.then); },
      [&] { run_block(node.otherwise); });
}

// Start, stop and step, in one type. Those of a `const for` may stay literals.
Numbers Evaluator::loop_bounds(const ast::For& node) {
  const Restore wanted(wants_constant_, wants_constant_ || node.unrolled);
  Operands given{operand(*node.start), operand(*node.stop)};
  given.push_back(node.step ? operand(*node.step) : Operand{Number::integer(1), out.span});
  out.span = at(join(node.start->span, (node.step ? node.step : node.stop)->span));
  Numbers bounds;
  for (const Operand& bound : given) {
    bounds.push_back(expect_integer(out, bound, "a loop's range"));
    if (node.unrolled) known_integer(out, bound, "the range of a `const for`");
  }
  bounds = unify(out, std::move(bounds));
  for (Number& bound : bounds) bound = node.unrolled ? bound : settle(bound, out.span);
  return bounds;
}

void Evaluator::run_iteration(const ast::For& node, const Number& index) {
  const Scope::Block names(scope());
  bind(node.index, Scope::Kind::Index, {index, out.span});
  run(node.body.statements);
}

void Evaluator::execute(const ast::For& node) {
  const Numbers bounds = loop_bounds(node);
  const Restore in_loop(frame_->in_loop, true);
  const Restore has_break(frame_->has_break, false);
  if (node.unrolled) return unroll(node, bounds);
  if (std::ranges::all_of(bounds, &Number::is_known) &&
      try_at_compile_time([&] { unroll(node, bounds); }))
    return;
  run_time_loop(out, scope().state, bounds, assigned_variables(*statement_),
                [&](ir::Value* index) { run_iteration(node, index); });
}

void Evaluator::execute(const ast::While& node) {
  const Restore in_loop(frame_->in_loop, true);
  const Restore has_break(frame_->has_break, false);
  const auto test = [&] { return expect_condition(out, operand(*node.condition)); };
  const auto known_iteration = [&] {
    const Number condition = test();
    if (!condition.is_known()) throw NeedsRunTime{};
    if (condition.is_true()) run_block(node.body);
    return condition.is_true();
  };
  if (try_at_compile_time([&] { unroll(known_iteration); })) return;
  bool is_endless = false;
  out.span = at(node.condition->span);
  run_time_loop(out, scope().state, {}, assigned_variables(*statement_), [&](ir::Value*) {
    const Number condition = test();
    is_endless = condition.is_true();
    const Action body = [&] { run_block(node.body); };
    const Action leave = [&] { leave_loop(scope().state.flow); };
    if (condition.is_known()) return is_endless ? body() : leave();
    branch(out, scope().state, condition, body, leave);
  });
  // Only a `return` gets out of it.
  Flow& flow = scope().state.flow;
  if (is_endless && !frame_->has_break && flow.result)
    flow.skipping = flow.leaving = flow.returned = Number::boolean(true);
}

void Evaluator::unroll(const ast::For& node, const Numbers& bounds) {
  const __int128_t stop = exact(bounds[1]);
  const __int128_t step = exact(bounds[2]);
  __int128_t next = exact(bounds[0]);
  unroll([&] {
    if (step == 0 || (step > 0 ? next >= stop : next <= stop)) return false;
    const Number index = Literal{.integer = next};
    next += step;
    run_iteration(node, bounds[0].literal() ? index : cast(out, index, bounds[0].type()));
    return true;
  });
}

// `iteration` runs the next iteration, or gives false if there is none.
void Evaluator::unroll(const std::function<bool()>& iteration) {
  const bool failed_before = std::exchange(frame_->failed, false);
  Flow& flow = scope().state.flow;
  const Flow before = std::exchange(flow, {});
  for (bool more = true; more && !flow.leaving.is_true() && !frame_->failed;) {
    out.spend(1);
    flow.skipping = flow.leaving;
    unless_skipping(out, scope().state, [&] { more = iteration(); });
  }
  flow = after_loop(before, flow);
  if (frame_->failed) throw AlreadyReported{};
  frame_->failed = failed_before;
}

// A plain loop runs at compile time if it can do so without writing an op. That is what makes a
// call with compile-time arguments a compile-time value, whatever loops it has.
bool Evaluator::try_at_compile_time(const Action& loop) {
  if (out.trial_deadline) {
    loop();
    return true;
  }
  if (!wants_constant_ && long_loops_.contains(statement_)) return false;
  out.spend(std::ssize(scope().state.variables) / kNumbersPerStep);
  const State before = scope().state;
  const bool failed_before = frame_->failed;
  const Restore deadline(out.trial_deadline,
                         wants_constant_ ? kMaxSteps : out.steps + kMaxTrialSteps);
  try {
    loop();
    return true;
  } catch (const NeedsRunTime&) {
    if (out.steps > *out.trial_deadline) long_loops_.insert(statement_);
    out.steps += kStepsToGiveUp;
    scope().state = before;
    frame_->failed = failed_before;
    return false;
  }
}

void Evaluator::check_in_loop(std::string_view word) const {
  if (!frame_->in_loop)
    throw error("jump-outside-loop", out.span, "`{}` is not inside a loop", word);
}

void Evaluator::execute(const ast::Break& /*node*/) {
  check_in_loop("break");
  frame_->has_break = true;
  leave_loop(scope().state.flow);
}

void Evaluator::execute(const ast::Continue& /*node*/) {
  check_in_loop("continue");
  scope().state.flow.skipping = Number::boolean(true);
}

void Evaluator::execute(const ast::Return& node) {
  const ast::Function* function = frame_->function;
  if (!function) throw error("return-in-entry", out.span, "`return` is not inside a function");
  if (node.value && (function->kind == ast::Function::Kind::kernel ||
                     function->kind == ast::Function::Kind::pipeline)) {
    throw error("kernel-returns-value", node.value->span, "a kernel gives no value")
        .note("write results to a parameter such as `y: out tensor<f32>[N]`");
  }
  Operand result =
      node.value ? Operand{evaluate(*node.value), at(node.value->span)} : Operand{{}, out.span};
  if (function->result) result.value = TypeMatcher(*this).conform(*function->result, result);
  const Number yes = Number::boolean(true);
  scope().state.flow = {yes, yes, yes, std::move(result)};
}

}  // namespace tile::check
