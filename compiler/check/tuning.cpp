#include "compiler/check/tuning.h"

#include <array>

#include "compiler/check/values/expect.h"

namespace tile::check {
namespace {

struct Hint {
  std::string_view name;
  int ir::Hints::* value;
  int most;
};

constexpr auto kHints = std::to_array<Hint>({
    {"stages", &ir::Hints::stages, 16},
    {"cluster", &ir::Hints::cluster, 2},
    {"occupancy", &ir::Hints::occupancy, 32},
    {"split", &ir::Hints::split, 1024},
});

const Hint& hint_named_by(const ast::Argument& argument) {
  if (!argument.name.span)
    throw error("bad-hint", argument.value->span, "a hint needs its name")
        .note("for example `hint(stages = 3, cluster = 2)`");
  std::vector<std::string_view> names;
  for (const Hint& hint : kHints) {
    if (hint.name == argument.name.text) return hint;
    names.push_back(hint.name);
  }
  CompileError failure =
      error("bad-hint", argument.name.span, "unknown hint `{}`", argument.name.text);
  throw suggest(failure, argument.name.text, names)
      ? failure
      : failure.note("the hints are `stages`, `cluster`, `occupancy` and `split`");
}

int value_of(const Emitter& out, const Hint& hint, const Operand& given, std::string_view what) {
  const int64_t value = known_integer(out, given, what);
  if (value < 0 || value > hint.most) {
    throw error("bad-hint", given.span, "{} is 0 to {}, not {}", what, hint.most,
                to_string(*given.as<Number>()))
        .note("0 leaves the choice to the compiler");
  }
  return static_cast<int>(value);
}

}  // namespace

const ast::Call* as_tune(const ast::Expr& expr, const Module& module) {
  const auto* call = expr.as<ast::Call>();
  const auto* name = call ? call->callee->as<ast::Name>() : nullptr;
  return name && name->text == "tune" && !module.visible.contains("tune") ? call : nullptr;
}

std::string tunable_name_of_hint(std::string_view hint) { return fmt::format("hint.{}", hint); }

Candidates evaluate_candidates(Evaluator& evaluator, const ast::Expr& expr, std::string_view what,
                               const Bindings& bindings, const std::string& tunable) {
  const ast::Call* tune = as_tune(expr, *evaluator.frame().module);
  if (!tune) return {{evaluator.compile_time(expr, what)}};
  if (tune->arguments.empty())
    throw error("bad-tune", expr.span, "`tune` needs at least one candidate")
        .note("list them with the default first: `tune(128, 64)`");
  Candidates candidates;
  for (const ast::Argument& argument : tune->arguments) {
    if (argument.name.span)
      throw error("bad-tune", argument.name.span, "the candidates of `tune` have no names");
    candidates.all.push_back(evaluator.compile_time(*argument.value, what));
  }
  if (const auto choice = bindings.choice.find(tunable); choice != bindings.choice.end())
    candidates.chosen = choice->second;
  return candidates;
}

ir::Hints evaluate_hints(Evaluator& evaluator, const ast::Clause& clause,
                         const Bindings& bindings) {
  ir::Hints hints;
  std::set<std::string_view> given;
  for (const ast::Argument& argument : clause.arguments) {
    evaluator.attempt([&] {
      const Hint& hint = hint_named_by(argument);
      const std::string what = fmt::format("the hint `{}`", hint.name);
      if (!given.insert(hint.name).second)
        throw error("bad-hint", argument.name.span, "{} is given twice", what);
      const Candidates candidates = evaluate_candidates(evaluator, *argument.value, what, bindings,
                                                        tunable_name_of_hint(hint.name));
      std::vector<int> values;
      for (const Operand& candidate : candidates.all)
        values.push_back(value_of(evaluator.out, hint, candidate, what));
      hints.*hint.value = values.at(candidates.chosen);
    });
  }
  return hints;
}

}  // namespace tile::check
