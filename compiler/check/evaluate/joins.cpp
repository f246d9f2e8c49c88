#include "compiler/check/evaluate/joins.h"

#include <algorithm>

#include "compiler/check/evaluate/swaps.h"
#include "compiler/check/limits.h"
#include "compiler/check/values/arithmetic.h"
#include "compiler/check/values/conversions.h"
#include "compiler/check/values/structure.h"
#include "compiler/check/values/tiles.h"

namespace tile::check {
namespace {

using ir::OpKind;

// Stands in for a result on a path that has not returned.
Number placeholder(Emitter& out, const Number& like) {
  return broadcast(out, Scalar{like.type(), 0}, like.shape());
}

CompileError differs_at_run_time(const Emitter& out, const Operand& variable, const Value& other) {
  const bool is_view = other.is<View>();
  CompileError failure =
      error("changes-at-run-time", out.span, "`{}` cannot change {} under run-time control flow",
            variable.span.text(),
            is_view ? "its tensor or its compile-time shape" : "to another compile-time value");
  failure.note(variable.span, "it holds " + out.describe(variable.value));
  return failure.note(
      is_view ? "only a view's position can change; put the accesses themselves in the branches"
              : "layouts, types and functions can change under `const for`, or an `if` on a "
                "compile-time value");
}

class Merger {
 public:
  Merger(Emitter& out, ir::Op& branch) : out_(out), op_(branch) {}

  Value variable(const Operand& a, const Operand& b) {
    if (a.value.is_same(b.value)) return a.value;
    if (a.as<Number>() && b.as<Number>()) return add_result(*a.as<Number>(), *b.as<Number>());
    if (const auto merged = values(a.value, b.value, false)) return *merged;
    throw differs_at_run_time(out_, a, b.value);
  }

  Flow flow(const Flow& a, const Flow& b) {
    return {flag(a.skipping, b.skipping), flag(a.leaving, b.leaving), flag(a.returned, b.returned),
            result(a.result, b.result)};
  }

 private:
  // A scalar that is assigned or returned depends on the condition even if both sides agree: an
  // effect must not happen once for the block just because two constants are equal. A pipeline has
  // no threads that could disagree.
  std::optional<Value> values(const Value& a, const Value& b, bool returned) {
    return zip(a, b, [&](const Number& x, const Number& y, Role role) {
      const bool is_assigned = x.assigned_at != y.assigned_at && !out_.kernel.is_pipeline;
      const bool depends = role == Role::Data && !x.is_tile() && (returned || is_assigned);
      return x == y && !depends ? x : add_result(x, y);
    });
  }

  Number flag(const Number& a, const Number& b) {
    if (a == b) return a;
    if (a.is_true() && b.is_false()) return op_.operands[0];
    for (const auto& [first, second, merged] : flags_) {
      if (first == a && second == b) return merged;
    }
    const Number merged = a.is_false() && b.is_true()
                              ? compute(out_, ScalarOp::Not, {op_.operands[0]})
                              : add_result(a, b);
    flags_.push_back({a, b, merged});
    return merged;
  }

  std::optional<Operand> result(const std::optional<Operand>& a, const std::optional<Operand>& b) {
    if (!a && !b) return std::nullopt;
    if (!a || !b) return one_sided(a ? *a : *b, a ? 1 : 0);
    if (a->value.is_same(b->value) && a->span == b->span) return a;
    const Restore span(out_.span, b->span);
    try {
      if (const auto merged = values(a->value, b->value, true)) return Operand{*merged, a->span};
      if (a->span == b->span && out_.kernel.is_pipeline) {
        throw error("returns-differ", b->span,
                    "only the run knows which tensor this is, so it cannot be returned")
            .note("launch what uses it here, or take that as a function");
      }
      throw error("returns-differ", b->span,
                  "this returns {}, which does not match the function's other result",
                  out_.describe(b->value));
    } catch (CompileError& failure) {
      if (a->span != b->span) failure.note(a->span, "this returns " + out_.describe(a->value));
      throw;
    }
  }

  Operand one_sided(const Operand& given, size_t other_side) {
    if (given.as<Function>() && !run_time_parts(given.value).empty()) {
      throw error(
          "returns-differ", given.span,
          "a lambda that captures run-time values cannot be returned under run-time control flow");
    }
    const auto carry_out = [&](const Number& number, Role) {
      if (number.is_known()) return number;
      const Restore region(out_.region, &op_.regions[other_side]);
      const Number filler = placeholder(out_, number);
      return other_side == 0 ? add_result(filler, number) : add_result(number, filler);
    };
    return {transform(given.value, carry_out), given.span};
  }

  Number add_result(const Number& a, const Number& b) {
    const ScalarType type = common_type({a, b}, out_.span);
    for (size_t side = 0; side < 2; ++side) {
      const Restore region(out_.region, &op_.regions[side]);
      const Number& given = side == 0 ? a : b;
      const Number converted = coerce(out_, given, type, out_.span);
      // As it was given, it shows check_rounded_literals whether its type is only the default.
      out_.region->yields.push_back(out_.materialize(given.type() == type ? given : converted));
    }
    ir::Value* result = op_.results.emplace_back(out_.kernel.new_value({type, a.shape()}));
    result->definition = &op_;
    result->layout = common_layout({a, b});
    return result;
  }

  Emitter& out_;
  ir::Op& op_;
  std::vector<std::array<Number, 3>> flags_;
};

class LoopBuilder {
 public:
  LoopBuilder(Emitter& out, const Numbers& bounds) : out_(out), operands_(bounds) {
    if (!bounds.empty()) body_.arguments.push_back(out.kernel.new_value({bounds[0].type()}));
    first_carried_ = body_.arguments.size();
    body_.yields.push_back(nullptr);
  }

  ir::Region& body() { return body_; }
  ir::Value* index() const { return first_carried_ > 0 ? body_.arguments[0] : nullptr; }

  // The variable as an iteration sees it.
  Value enter(const Value& value) {
    return transform(value, [&](const Number& number, Role role) {
      return role == Role::Geometry && number.is_known() ? number : carry(number);
    });
  }

  // Call it inside the body, in the order of `enter`.
  void yield(const Operand& entered, const Value& next) {
    bool same_geometry = true;
    const auto zipped =
        zip(entered.value, next, [&](const Number& argument, const Number& value, Role) {
          if (argument.is_known()) {
            same_geometry &= argument == value;
          } else {
            body_.yields.push_back(out_.materialize(value));
          }
          return argument;
        });
    if (zipped && zipped->is<Poison>()) throw AlreadyReported{};
    if (!zipped || !same_geometry) throw differs_at_run_time(out_, entered, next);
  }

  // Carries out a number that the last iteration computed. Call it outside the body.
  Number export_number(const Number& number) {
    const Number argument = carry(placeholder(out_, number));
    const Restore region(out_.region, &body_);
    body_.yields.push_back(out_.materialize(number));
    return argument;
  }

  void finish(ir::Value* go_on) {
    body_.yields[0] = go_on;
    const auto carried = std::span(body_.arguments).subspan(first_carried_);
    std::vector<ir::Type> types;
    for (const ir::Value* argument : carried) types.push_back(argument->type);
    ir::Op& op = out_.add(index() ? OpKind::For : OpKind::Loop, operands_, types);
    for (size_t i = 0; i < carried.size(); ++i) {
      op.results[i]->layout = carried[i]->layout ? carried[i]->layout : body_.yields[i + 1]->layout;
      results_[carried[i]] = op.results[i];
    }
    op.regions.push_back(std::move(body_));
  }

  Number after(const Number& argument) const {
    return argument.is_known() ? argument : results_.at(argument.run_time());
  }
  Value after(const Value& value) const {
    return transform(value, [&](const Number& number, Role) { return after(number); });
  }

 private:
  Number carry(const Number& initial) {
    operands_.push_back(initial);
    ir::Value* argument =
        body_.arguments.emplace_back(out_.kernel.new_value({initial.type(), initial.shape()}));
    argument->layout = initial.layout();
    return argument;
  }

  Emitter& out_;
  Numbers operands_;
  ir::Region body_;
  size_t first_carried_ = 0;
  std::unordered_map<const ir::Value*, ir::Value*> results_;
};

// Whether the iteration leaves the variables in an arrangement that it was not written for. If not,
// it yields that arrangement's number.
bool finds_arrangement(Emitter& out, LoopBuilder& loop, const State& entered, const State& next,
                       const Value& which, Arrangements& swapped) {
  const std::span body(&loop.body(), 1);
  std::vector<size_t> variables;
  std::ranges::set_union(swapped.variables(), swapped_variables(out, entered, next, body),
                         std::back_inserter(variables));
  if (variables != swapped.variables()) {
    swapped = Arrangements(variables);
    return true;
  }
  if (variables.empty()) return false;
  const size_t known = swapped.size();
  loop.yield({which, out.span}, swapped.add(out, next));
  swapped.check_made_outside(out, next, body);
  return swapped.size() > known;
}

// False if it has only found more arrangements, for which the loop must be written again.
bool try_loop(Emitter& out, State& state, const Numbers& bounds, std::vector<size_t> assigned,
              const std::function<void(ir::Value* index)>& iteration, Arrangements& swapped) {
  LoopBuilder loop(out, bounds);
  State entered{state.variables, {}, state.swaps};
  const bool swaps = !swapped.variables().empty();
  const Value which = swaps ? loop.enter(swapped.add(out, state)) : Value();
  if (swaps) swapped.give_to(entered, *which.as<Number>());
  std::erase_if(assigned, [&](size_t i) { return std::ranges::count(swapped.variables(), i) > 0; });
  for (const size_t i : assigned)
    entered.variables[i].value = loop.enter(entered.variables[i].value);
  Flow last;
  ir::Value* go_on = nullptr;
  {
    const Restore into(out.region, &loop.body());
    const Restore before(state, entered);
    const Span span = out.span;
    const Action run = [&] { iteration(loop.index()); };
    swaps ? for_each_arrangement(out, state, run) : run();
    out.span = span;
    if (finds_arrangement(out, loop, entered, state, which, swapped)) return false;
    for (const size_t i : assigned) loop.yield(entered.variables[i], state.variables[i].value);
    last = state.flow;
    go_on = out.materialize(compute(out, ScalarOp::Not, {last.leaving}));
  }
  if (!last.returned.is_false()) last.returned = loop.export_number(last.returned);
  if (last.result)
    last.result->value = transform(last.result->value, [&](const Number& number, Role) {
      return number.is_known() ? number : loop.export_number(number);
    });
  loop.finish(go_on);
  for (const size_t i : assigned) state.variables[i].value = loop.after(entered.variables[i].value);
  if (swaps) swapped.give_to(state, loop.after(*which.as<Number>()));
  last.returned = loop.after(last.returned);
  if (last.result) last.result->value = loop.after(last.result->value);
  state.flow = after_loop(state.flow, last);
  return true;
}

}  // namespace

void branch(Emitter& out, State& state, const Number& condition, const Action& then,
            const Action& otherwise) {
  ir::Op& op = out.add(OpKind::If, {condition}, {});
  op.regions.resize(2);
  out.spend(std::ssize(state.variables) / kNumbersPerStep);
  const auto run = [&](ir::Region& region, const Action& action) {
    const Restore into(out.region, &region);
    const Restore span(out.span, out.span);
    const Restore before(state, state);
    action();
    return state;
  };
  const State a = run(op.regions[0], then);
  const State b = run(op.regions[1], otherwise);
  Merger merger(out, op);
  Arrangements swapped(swapped_variables(out, a, b, op.regions));
  for (size_t i = 0; i < state.variables.size(); ++i) {
    if (std::ranges::count(swapped.variables(), i) == 0)
      state.variables[i].value = merger.variable(a.variables[i], b.variables[i]);
  }
  state.swaps = a.swaps;
  if (!swapped.variables().empty()) {
    const auto number_in = [&](ir::Region& region, const State& side) {
      const Restore into(out.region, &region);
      return Operand{swapped.add(out, side), out.span};
    };
    const Operands numbers{number_in(op.regions[0], a), number_in(op.regions[1], b)};
    swapped.check_made_outside(out, state, op.regions);
    swapped.give_to(state, *merger.variable(numbers[0], numbers[1]).as<Number>());
  }
  state.flow = merger.flow(a.flow, b.flow);
}

void unless_skipping(Emitter& out, State& state, const Action& action) {
  const Number skipping = state.flow.skipping;
  if (skipping.is_true()) return;
  if (skipping.is_false()) return action();
  const auto assume = [&](bool value) {
    for (Number* flag : {&state.flow.skipping, &state.flow.leaving, &state.flow.returned}) {
      if (*flag == skipping) *flag = Number::boolean(value);
    }
  };
  const auto go_on = [&] {
    assume(false);
    action();
  };
  branch(out, state, skipping, [&] { assume(true); }, go_on);
}

void run_time_loop(Emitter& out, State& state, const Numbers& bounds,
                   const std::vector<size_t>& assigned,
                   const std::function<void(ir::Value* index)>& iteration) {
  out.need_run_time();
  const size_t buffers = out.kernel.buffers.size();
  for (Arrangements swapped; !try_loop(out, state, bounds, assigned, iteration, swapped);)
    out.kernel.buffers.resize(buffers);
}

Flow after_loop(const Flow& before, const Flow& inside) {
  if (inside.returned.is_false()) return before;
  return {inside.returned, inside.returned, inside.returned, inside.result};
}

}  // namespace tile::check
