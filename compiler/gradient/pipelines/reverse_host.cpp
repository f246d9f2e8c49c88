// Reverses what the host does in a pipeline: its scalars, branches and loops.
#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "compiler/gradient/pipelines/pipeline_derivation.h"
#include "compiler/gradient/point_kernel.h"
#include "compiler/gradient/refusal.h"
#include "compiler/gradient/replay/checkpoints.h"
#include "compiler/gradient/rules/derivatives.h"

namespace tile::gradient {
namespace {

using enum ScalarOp;

constexpr int kCheckpointLevels = 3;

// The values from outside it that a rule uses.
Values captured_by(const Op& op) {
  const Region& rule = op.regions[0];
  walk(rule, [](const Op& inner) {
    if (inner.kind == OpKind::Launch || inner.kind == OpKind::Allocate) {
      throw refusal(inner.span, "this `grad` rule does more than compute with scalars",
                    "give the pipeline a `grad` clause");
    }
  });
  const Nesting nesting(rule);
  Values captured;
  for_each_use(op, [&](Value* used) {
    if (!nesting.contains(used) && std::ranges::count(captured, used) == 0)
      captured.push_back(used);
  });
  return captured;
}

}  // namespace

void PipelineDerivation::pass_back(std::span<Value* const> from, std::span<Value* const> to) {
  const size_t count = std::min(from.size(), to.size());
  for (size_t i = 1; i <= count; ++i) {
    const Value* source = from[from.size() - i];
    if (!needs(source)) continue;
    if (needs(to[to.size() - i]))
      host_.add_to(scalar_gradients_.at(source), scalar_gradients_.at(to[to.size() - i]));
    host_.add(OpKind::Clear, {}, {}, scalar_gradients_.at(source).buffer);
  }
}

void PipelineDerivation::reverse_scalar(const Op& op) {
  const LaunchOperand gradient = scalar_gradients_.at(op.results.front());
  if (op.kind == OpKind::Argument) return host_.add_to(gradient, given(parameter_of(op)));
  const ScalarOp kind = op.get<ScalarOp>();
  Values operands = now(op.operands);
  if (takes_bits(op)) throw through_bits(op.span);
  for (Value*& operand : operands) {
    if (is_float(operand->type.element)) operand = host_.widen(operand);
  }
  Value* one = host_.number_like(operands.back(), 1);
  for (size_t i = 0; i < operands.size(); ++i) {
    if (needs(op.operands[i]))
      host_.add_scaled(gradient, scalar_gradients_.at(op.operands[i]),
                       pull_back(host_, kind, operands, i, one, false));
  }
  host_.add(OpKind::Clear, {}, {}, gradient.buffer);
}

void PipelineDerivation::reverse_rule(const Op& op) {
  const Region& rule = op.regions[0];
  const Values known = joined(rule.arguments, captured_by(op));
  std::vector<Parameter> parameters;
  std::vector<LaunchOperand> arguments;
  for (size_t i = 0; i < known.size(); ++i) {
    const bool is_seed = i < op.results.size();
    const ScalarType type = is_seed ? wide(known[i]->type.element) : known[i]->type.element;
    parameters.push_back({fmt::format("value{}", i), type, is_seed && needs(op.results[i])});
    arguments.push_back(parameters[i].is_tensor
                            ? scalar_gradients_.at(op.results[i])
                            : LaunchOperand{-1, is_seed ? host_.zero({type}) : now_.at(known[i])});
  }
  for (size_t i = 0; i < rule.yields.size(); ++i) {
    const Value* input = op.operands[op.results.size() + i];
    if (!needs(input)) continue;
    const ScalarType type = wide(input->type.element);
    const auto share = [&](const Builder& out, const Values& values) {
      ValueMap copies;
      for (size_t j = 0; j < known.size(); ++j)
        copies[known[j]] = out.convert(values[j], known[j]->type.element);
      for (const Op& inner : rule.ops) out.copy(inner, copies);
      return out.convert(copies.at(rule.yields[i]), type);
    };
    std::vector<Parameter> declared = parameters;
    std::vector<LaunchOperand> given = arguments;
    declared.insert(declared.begin(), {"to", type, true, Permission::Out});
    given.insert(given.begin(), host_.scratch(type, {}));
    host_.launch(point_kernel(host_, adjoint_name("rule"), 0, declared, share), given);
    host_.add_to(given[0], scalar_gradients_.at(input));
  }
  for (const Value* result : op.results) {
    if (needs(result)) host_.add(OpKind::Clear, {}, {}, scalar_gradients_.at(result).buffer);
  }
}

void PipelineDerivation::reverse(const Region& region) {
  for (const Op& op : region.ops) {
    if (op.kind != OpKind::Allocate || !has_sum(buffer_of(op))) continue;
    sums_[buffer_of(op)] = host_.scratch(sum_type(buffer_of(op)), now(op.operands),
                                         setter_of(buffer_of(op)) == nullptr);
  }
  for (const Op& op : std::views::reverse(region.ops)) {
    host_.set_span(op.span);
    if (op.kind == OpKind::Launch) {
      reverse_launch(op);
    } else if (op.kind == OpKind::If) {
      reverse_if(op);
    } else if (is_loop(op)) {
      reverse_loop(op);
    } else if (std::ranges::none_of(op.results,
                                    [&](const Value* result) { return needs(result); })) {
      continue;
    } else if (op.kind == OpKind::Detach) {
      reverse_rule(op);
    } else {
      reverse_scalar(op);
    }
  }
}

void PipelineDerivation::reverse_if(const Op& op) {
  const auto side = [&](const Region& region) {
    return [&](const Values&) {
      run(region, false);
      pass_back(op.results, region.yields);
      reverse(region);
      return Values();
    };
  };
  host_.branch(now_.at(IfOp(op).condition()), side(IfOp(op).then()), side(IfOp(op).otherwise()));
}

void PipelineDerivation::reverse_loop(const Op& op) {
  const size_t count = op.results.size();
  const State entry{now(LoopOp(op).initial()), entries_.at(&op)};
  Value* total = now_.at(iterations.at(&op));
  const bool has_state = !entry.copies.empty() || count > 0;
  rewind(op, has_state ? kCheckpointLevels - 1 : 0, total, host_.number_like(total, 0), total,
         entry);
  pass_back(op.results, op.operands);
}

void PipelineDerivation::rewind(const Op& loop, int level, Value* total, Value* first, Value* count,
                                const State& state) {
  const Region& body = loop.regions[0];
  const std::vector<int> buffers = state_of(loop);
  const auto enter = [&](Value* iteration, std::span<Value* const> carried, bool launches) {
    if (loop.kind == OpKind::For) now_[ForOp(loop).index()] = iteration;
    bind(std::span(body.arguments).last(carried.size()), carried);
    run(body, launches);
    return now(std::span(body.yields).last(carried.size()));
  };
  const Segments segments(host_, total, count, level, kCheckpointLevels);
  host_.repeat(segments.count, {}, [&](const Values& number) {
    Value* skipped = segments.before(host_, number[0]);
    for (size_t i = 0; i < buffers.size(); ++i) {
      const LaunchOperand tensor = whole(buffers[i]);
      host_.copy(host_.whole(state.copies[i], tensor.extents), tensor);
    }
    const Op& replay = host_.repeat(skipped, state.carried, [&](const Values& arguments) {
      return enter(host_(Add, {first, arguments[0]}), std::span(arguments).subspan(1),
                   !buffers.empty());
    });
    Value* start = host_(Add, {first, skipped});
    if (level > 0) {
      Value* rest = host_(Min, {segments.length, host_(Sub, {count, skipped})});
      rewind(loop, level - 1, total, start, rest, {replay.results, save_state(loop)});
      return Values();
    }
    enter(start, replay.results, !tapes_);
    pass_back(loop.results, body.yields);
    reverse(body);
    pass_back(std::span(body.arguments).last(loop.results.size()), loop.results);
    return Values();
  });
}

}  // namespace tile::gradient
