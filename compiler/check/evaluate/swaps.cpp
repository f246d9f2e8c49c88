#include "compiler/check/evaluate/swaps.h"

#include <algorithm>

#include "compiler/check/limits.h"
#include "compiler/check/values/arithmetic.h"
#include "compiler/check/values/structure.h"
#include "compiler/ir/query.h"

namespace tile::check {
namespace {

bool holds_tensor(const Value& value) {
  const Aggregate* aggregate = as_aggregate(value);
  return aggregate ? std::ranges::any_of(aggregate->members, holds_tensor) : value.is<View>();
}

enum class Difference { None, Numbers, Tensor };

Difference difference(const Value& a, const Value& b) {
  bool is_same = true;
  const auto zipped = zip(a, b, [&](const Number& x, const Number& y, Role) {
    is_same &= x == y;
    return x;
  });
  if (!zipped) return Difference::Tensor;
  return is_same ? Difference::None : Difference::Numbers;
}

bool is_made_in(std::span<const ir::Region> regions, const Value& value) {
  const ir::Values parts = run_time_parts(value);
  bool is_made = false;
  for (const ir::Region& region : regions) {
    ir::walk(region, [&](const ir::Op& op) {
      is_made |= std::ranges::find_first_of(op.results, parts) != op.results.end();
    });
  }
  return is_made;
}

void take(State& state, const Swaps& swaps, size_t arrangement) {
  for (size_t i = 0; i < swaps.variables.size(); ++i)
    state.variables[swaps.variables[i]].value = swaps.arrangements[arrangement][i];
}

Number is_arrangement(Emitter& out, const Swaps& swaps, size_t number) {
  return compute(out, ScalarOp::Eq, {swaps.which, Number::integer(static_cast<int64_t>(number))});
}

}  // namespace

void for_each_arrangement(Emitter& out, State& state, const Action& action) {
  if (state.swaps.variables.empty()) return action();
  const Swaps swaps = state.swaps;
  const std::function<void(size_t)> run_from = [&](size_t first) {
    const auto run = [&] {
      state.swaps = {};
      take(state, swaps, first);
      action();
    };
    if (first + 1 == swaps.arrangements.size()) return run();
    branch(out, state, is_arrangement(out, swaps, first), run, [&] { run_from(first + 1); });
  };
  run_from(0);
}

std::vector<size_t> swapped_variables(const Emitter& out, const State& a, const State& b,
                                      std::span<const ir::Region> regions) {
  if (!out.kernel.is_pipeline) return {};
  bool is_needed = a.swaps.variables != b.swaps.variables || a.swaps.which != b.swaps.which;
  std::set<size_t> swapped(a.swaps.variables.begin(), a.swaps.variables.end());
  swapped.insert(b.swaps.variables.begin(), b.swaps.variables.end());
  for (size_t i = 0; i < a.variables.size(); ++i) {
    const Value& first = a.variables[i].value;
    const Value& second = b.variables[i].value;
    const Difference found = holds_tensor(first) ? difference(first, second) : Difference::None;
    is_needed |= found == Difference::Tensor;
    // A view that only moves is merged as any other value.
    if (found == Difference::Tensor ||
        (found == Difference::Numbers && !is_made_in(regions, first) &&
         !is_made_in(regions, second)))
      swapped.insert(i);
  }
  return is_needed ? std::vector(swapped.begin(), swapped.end()) : std::vector<size_t>();
}

Number Arrangements::add(Emitter& out, const State& state) {
  const auto number_in = [&](size_t arrangement) {
    State settled{state.variables};
    take(settled, state.swaps, arrangement);
    std::vector<Value> values;
    for (const size_t i : variables()) values.push_back(settled.variables[i].value);
    return number_of(out, values);
  };
  Number number = number_in(0);
  for (size_t i = 1; i < state.swaps.arrangements.size(); ++i)
    number =
        compute(out, ScalarOp::Select, {is_arrangement(out, state.swaps, i), number_in(i), number});
  return number;
}

Number Arrangements::number_of(const Emitter& out, const std::vector<Value>& arrangement) {
  const auto is_it = [&](const std::vector<Value>& known) {
    return std::ranges::equal(known, arrangement, [](const Value& a, const Value& b) {
      return difference(a, b) == Difference::None;
    });
  };
  const auto number =
      std::ranges::find_if(swaps_.arrangements, is_it) - swaps_.arrangements.begin();
  if (std::cmp_equal(number, size())) swaps_.arrangements.push_back(arrangement);
  if (size() > kMaxArrangements) {
    throw LimitReached{error("changes-at-run-time", out.span,
                             "the variables can hold their tensors in more than {} ways here",
                             kMaxArrangements)
                           .note("keep the tensors in one, and pick them by a run-time index")};
  }
  return Scalar::from_int(ScalarType::I32, number);
}

void Arrangements::check_made_outside(const Emitter& out, const State& state,
                                      std::span<const ir::Region> regions) const {
  for (const std::vector<Value>& arrangement : swaps_.arrangements) {
    for (size_t i = 0; i < arrangement.size(); ++i) {
      const auto is_argument = [&](const ir::Value* part) {
        return std::ranges::count(regions[0].arguments, part) > 0;
      };
      if (!is_made_in(regions, arrangement[i]) &&
          std::ranges::none_of(run_time_parts(arrangement[i]), is_argument))
        continue;
      const Span name = state.variables[variables()[i]].span;
      throw error(
          "changes-at-run-time", out.span,
          "`{}` changes its tensor here, so each view that it gets must be made before this "
          "loop or branch",
          name.text())
          .note(name, "it is declared here");
    }
  }
}

void Arrangements::give_to(State& state, const Number& which) const {
  take(state, swaps_, 0);
  state.swaps = size() > 1 ? Swaps{variables(), swaps_.arrangements, which} : Swaps();
}

}  // namespace tile::check
