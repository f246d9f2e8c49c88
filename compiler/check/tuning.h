// `tune(...)` is a form of a kernel's signature and no function: its candidates can be listed
// before any of them is evaluated.
#pragma once

#include "compiler/check/check.h"
#include "compiler/check/evaluate/evaluator.h"

namespace tile::check {

// Null unless the expression is `tune(...)`, and the file has no `tune` of its own.
const ast::Call* as_tune(const ast::Expr& expr, const Module& module);

// "hint.stages", which no compile-time parameter can be called.
std::string tunable_name_of_hint(std::string_view hint);

// The values that an expression in the signature may take.
struct Candidates {
  Operands all;  // Just one, unless it is `tune(...)`.
  size_t chosen = 0;
};

// All are evaluated, so that a slip in one shows without the tuner.
Candidates evaluate_candidates(Evaluator& evaluator, const ast::Expr& expr, std::string_view what,
                               const Bindings& bindings, const std::string& tunable);

ir::Hints evaluate_hints(Evaluator& evaluator, const ast::Clause& clause, const Bindings& bindings);

}  // namespace tile::check
