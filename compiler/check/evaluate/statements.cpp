// Bindings and assignments, and how one statement's error is kept from spreading to the next.
#include <algorithm>

#include "compiler/check/evaluate/evaluator.h"
#include "compiler/check/evaluate/swaps.h"
#include "compiler/check/evaluate/types.h"
#include "compiler/check/limits.h"
#include "compiler/check/observer.h"
#include "compiler/check/values/arrays.h"
#include "compiler/check/values/expect.h"
#include "compiler/check/values/structure.h"
#include "compiler/syntax/walk.h"

namespace tile::check {
namespace {

constexpr size_t kMaxCallsShown = 5;

// A shared or scratch tensor takes the name that it is given where it is made.
void name_buffers(ir::Kernel& kernel, const ast::Pattern& pattern, const ast::Expr& source,
                  const Value& value) {
  if (const auto* view = value.as<View>(); view && pattern.kind == ast::Pattern::Kind::name) {
    ir::Buffer& buffer = kernel.buffers[view->buffer];
    if (buffer.parameter < 0 && buffer.span == source.span) buffer.name = pattern.name();
  }
  const auto* tuple = source.as<ast::Tuple>();
  const Aggregate* parts = as_aggregate(value);
  if (!tuple || !parts || tuple->members.size() != pattern.members.size() ||
      parts->members.size() != pattern.members.size())
    return;
  for (size_t i = 0; i < pattern.members.size(); ++i)
    name_buffers(kernel, pattern.members[i], *tuple->members[i], parts->members[i]);
}

// Visits each name that the target assigns, and says whether only a part of it changes.
void for_each_target(const ast::Expr& target,
                     const std::function<void(const ast::Name&, bool)>& visit) {
  const ast::Expr* root = &target;
  while (const ast::Expr* base = base_of(*root)) root = base;
  if (const auto* name = root->as<ast::Name>()) visit(*name, root != &target);
  if (const auto* tuple = target.as<ast::Tuple>()) {
    for (const ast::ExprPtr& member : tuple->members) for_each_target(*member, visit);
  }
}

bool uses_swapped_variable(const Scope& scope, const ast::Stmt& statement) {
  const std::vector<size_t>& swapped = scope.state.swaps.variables;
  if (swapped.empty()) return false;
  bool uses = false;
  ast::walk(statement, [&](const ast::Expr& expr) {
    const Scope::Name* name =
        expr.as<ast::Name>() ? scope.find(expr.as<ast::Name>()->text) : nullptr;
    uses |=
        name && name->kind == Scope::Kind::Var && std::ranges::count(swapped, name->variable) > 0;
  });
  return uses;
}

}  // namespace

void Evaluator::run(std::span<const ast::Stmt> statements) {
  for (; !statements.empty(); statements = statements.subspan(1)) {
    const ast::Stmt& statement = statements.front();
    if (!scope().state.flow.skipping.is_false()) break;
    if (!uses_swapped_variable(scope(), statement)) {
      run_statement(statement);
    } else if (statement.as<ast::Binding>()) {
      break;  // What it declares depends on the arrangement, and so does the rest of the block.
    } else {
      attempt([&] {
        const Nested nested(*this, statement.span);
        for_each_arrangement(out, scope().state, [&] {
          const Scope::Block block(scope());  // A failed assignment declares its target.
          run_statement(statement);
        });
      });
    }
  }
  if (statements.empty()) return;
  const auto rest = [&] {
    const Scope::Block block(scope());
    run(statements);
  };
  attempt([&] {
    const Nested nested(*this, statements.front().span);
    State& state = scope().state;
    state.flow.skipping.is_false() ? for_each_arrangement(out, state, rest)
                                   : unless_skipping(out, state, rest);
  });
}

void Evaluator::run_block(const ast::Block& block) {
  const Scope::Block names(scope());
  run(block.statements);
}

void Evaluator::run_statement(const ast::Stmt& statement) {
  const Restore current(statement_, &statement);
  const bool succeeded = attempt([&] {
    const Nested nested(*this, statement.span);
    std::visit([&](const auto& node) { execute(node); }, statement.node);
  });
  if (!succeeded) poison(statement);
}

bool Evaluator::attempt(const Action& action) {
  try {
    action();
    return true;
  } catch (const CompileError& failure) {
    // In a trial the loop's variables are known, which would make the message misleading.
    if (out.trial_deadline && failure.diagnostic.name != "require-failed") throw NeedsRunTime{};
    if (frame_->module->is_library) throw;
    report(failure.diagnostic);
  } catch (const AlreadyReported&) {
    if (frame_->module->is_library) throw;
  }
  frame_->failed = true;
  return false;
}

bool Evaluator::run_to_limit(const Action& action) {
  try {
    return attempt(action) && !frame_->failed;
  } catch (const LimitReached& limit) {
    out.diagnostics.report(limit.error.diagnostic);
    return false;
  }
}

void Evaluator::report(Diagnostic diagnostic) {
  std::vector<Span> calls;
  for (const Frame* frame = frame_; frame->caller && calls.size() < kMaxCallsShown;
       frame = frame->caller) {
    const Span call = frame->call;
    const bool contains_error = call.file == diagnostic.span.file &&
                                call.begin <= diagnostic.span.begin &&
                                diagnostic.span.end <= call.end;
    if (frame->module->is_library || contains_error || std::ranges::count(calls, call) > 0 ||
        std::ranges::count(diagnostic.notes, call, &Note::span) > 0)
      continue;
    calls.push_back(call);
    diagnostic.notes.push_back(
        {call, frame->function->kind == ast::Function::Kind::lambda
                   ? "the lambda is called here"
                   : fmt::format("`{}` is called here", frame->function->name.text)});
  }
  std::ranges::stable_partition(diagnostic.notes,
                                [](const Note& note) { return static_cast<bool>(note.span); });
  const size_t before = out.diagnostics.all().size();
  out.diagnostics.report(std::move(diagnostic));
  if (out.diagnostics.all().size() > before && ++errors_ >= kMaxErrors) {
    throw LimitReached{error("too-many-errors", {}, "stopping after {} errors", kMaxErrors)};
  }
}

void Evaluator::poison(const ast::Stmt& statement) {
  if (const auto* binding = statement.as<ast::Binding>()) {
    bind(binding->pattern, Scope::Kind::Var, {Poison{}, statement.span});
  }
  for (const size_t i : assigned_variables(statement)) scope().state.variables[i].value = Poison{};
  // So that `x = 1;` for `let x = 1;` is one error, however often x is used.
  if (const auto* assignment = statement.as<ast::Assign>()) {
    for_each_target(*assignment->target, [&](const ast::Name& name, bool is_element) {
      if (!is_element && !scope().find(name.text))
        scope().declare(name.span, Scope::Kind::Var, Poison{});
    });
  }
}

std::vector<size_t> Evaluator::assigned_variables(const ast::Stmt& statement) const {
  std::set<size_t> variables;
  ast::walk_statements(statement, [&](const ast::Stmt& inner) {
    if (!inner.as<ast::Assign>()) return;
    for_each_target(*inner.as<ast::Assign>()->target,
                    [&](const ast::Name& target, bool is_element) {
                      const Scope::Name* name = scope().find(target.text);
                      if (!name || name->kind != Scope::Kind::Var) return;
                      const Value& value = scope().value_of(*name);
                      if (!value.is<Poison>() && (!is_element || !value.is<View>()))
                        variables.insert(name->variable);
                    });
  });
  return {variables.begin(), variables.end()};
}

void Evaluator::execute(const ast::Binding& node) {
  using Kind = ast::Binding::Kind;
  Operand value =
      node.kind == Kind::constant ? compile_time(*node.value, "a `const`")
      : node.pattern.members.empty()
          ? operand(*node.value)
          : Operand{evaluate(*node.value, node.pattern.members.size()), at(node.value->span)};
  if (node.type) value.value = TypeMatcher(*this).conform(*node.type, value);
  if (node.kind == Kind::let) value.value = settle(value.value, value.span);
  if (node.kind == Kind::var) value.value = settle_variable(value.value, value.span);
  name_buffers(out.kernel, node.pattern, *node.value, value.value);
  bind(node.pattern, node.kind == Kind::var ? Scope::Kind::Var : Scope::Kind::Let, value);
}

void Evaluator::bind(const ast::Pattern& pattern, Scope::Kind kind, const Operand& operand) {
  if (pattern.kind == ast::Pattern::Kind::name) {
    scope().declare(pattern.span, kind, operand.value);
    observe(out, pattern.span, operand.value);
  }
  if (pattern.kind != ast::Pattern::Kind::tuple) return;
  const Operands parts = members(operand, pattern.members.size(), at(pattern.span));
  for (size_t i = 0; i < parts.size(); ++i) bind(pattern.members[i], kind, parts[i]);
}

// Of a tuple, a struct, or an array such as a shape.
Operands Evaluator::members(const Operand& operand, size_t count, Span pattern) const {
  if (operand.value.is<Poison>()) return {count, operand};
  Operands parts;
  if (const Aggregate* aggregate = as_aggregate(operand.value)) {
    for (const Value& member : aggregate->members) parts.push_back({member, operand.span});
  } else if (const auto* array = operand.as<Array>()) {
    for (const Value& row : rows_of(*array)) parts.push_back({row, operand.span});
  }
  if (parts.size() == count) return parts;
  throw error("pattern-mismatch", pattern, "this takes a tuple of {}, but the value is {}", count,
              out.describe(operand.value));
}

void Evaluator::execute(const ast::Evaluate& node) {
  const int64_t effects = out.effects;
  const Value value = evaluate(*node.value);
  if (value.is<Nothing>() || (node.value->as<ast::Call>() && out.effects > effects)) return;
  CompileError failure =
      error("unused-value", at(node.value->span),
            "this gives {} and does nothing else, but the value is not used", out.describe(value));
  const auto* call = node.value->as<ast::Call>();
  if (call && call->callee->span.text() == "move")
    throw failure.note("`move` gives a new window: write `w = move(w, step);`");
  throw failure.note("name it with `let`, or give it to the caller with `return`");
}

}  // namespace tile::check
