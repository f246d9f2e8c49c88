// Bindings and assignments, and how one statement's error is kept from spreading to the next.
#include <algorithm>

#include "compiler/check/evaluate/evaluator.h"
#include "compiler/check/evaluate/negative_indices.h"
#include "compiler/check/evaluate/types.h"
#include "compiler/check/limits.h"
#include "compiler/check/values/expect.h"
#include "compiler/check/values/structure.h"
#include "compiler/check/values/views.h"
#include "compiler/syntax/walk.h"

namespace tile::check {
namespace {

constexpr size_t kMaxCallsShown = 5;

// Visits each name that the target assigns, and says whether only an element of it changes.
void for_each_target(const ast::Expr& target,
                     const std::function<void(const ast::Name&, bool)>& visit) {
  if (const auto* name = target.as<ast::Name>()) visit(*name, false);
  if (const auto* index = target.as<ast::Index>(); index && index->base->as<ast::Name>())
    visit(*index->base->as<ast::Name>(), true);
  if (const auto* tuple = target.as<ast::Tuple>()) {
    for (const ast::ExprPtr& member : tuple->members) for_each_target(*member, visit);
  }
}

std::string_view how_to_assign(Scope::Kind kind) {
  switch (kind) {
    case Scope::Kind::Parameter:
      return "it is a parameter: copy it into a `var`, or write a tensor's elements with `y[i] = "
             "...` or `store`";
    case Scope::Kind::Index:
      return "it is the loop's index: use `while` to step by hand";
    case Scope::Kind::Capture:
      return "the lambda has only a copy of it: return the new value instead";
    default:
      return "declare it with `var` to let it change";
  }
}

}  // namespace

void Evaluator::run(std::span<const ast::Stmt> statements) {
  for (; !statements.empty(); statements = statements.subspan(1)) {
    if (!scope().state.flow.skipping.is_false()) break;
    run_statement(statements.front());
  }
  if (statements.empty()) return;
  const auto rest = [&] {
    const Scope::Block block(scope());
    run(statements);
  };
  attempt([&] {
    const Nested nested(*this, statements.front().span);
    unless_skipping(out, scope().state, rest);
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
                      if (!value.is<Poison>() && (!is_element || value.is<Array>()))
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
  if (const auto* view = value.as<View>(); view && node.pattern.kind == ast::Pattern::Kind::name) {
    ir::Buffer& buffer = out.kernel.buffers[view->buffer];
    if (buffer.parameter < 0 && buffer.span == node.value->span) buffer.name = node.pattern.name();
  }
  bind(node.pattern, node.kind == Kind::var ? Scope::Kind::Var : Scope::Kind::Let, value);
}

void Evaluator::bind(const ast::Pattern& pattern, Scope::Kind kind, const Operand& operand) {
  if (pattern.kind == ast::Pattern::Kind::name) scope().declare(pattern.span, kind, operand.value);
  if (pattern.kind != ast::Pattern::Kind::tuple) return;
  const Operands parts = members(operand, pattern.members.size(), at(pattern.span));
  for (size_t i = 0; i < parts.size(); ++i) bind(pattern.members[i], kind, parts[i]);
}

// Of a tuple, or of an array such as a shape.
Operands Evaluator::members(const Operand& operand, size_t count, Span pattern) const {
  if (operand.value.is<Poison>()) return {count, operand};
  Operands parts;
  if (const auto* tuple = operand.as<Tuple>()) {
    for (const Value& member : tuple->members) parts.push_back({member, operand.span});
  } else if (const auto* array = operand.as<Array>()) {
    for (const Number& element : array->elements) parts.push_back({element, operand.span});
  }
  if (parts.size() == count) return parts;
  throw error("pattern-mismatch", pattern, "this takes a tuple of {}, but the value is {}", count,
              out.describe(operand.value));
}

void Evaluator::execute(const ast::Assign& node) {
  const auto* tuple = node.target->as<ast::Tuple>();
  assign(*node.target, node.op,
         tuple ? Operand{evaluate(*node.value, tuple->members.size()), at(node.value->span)}
               : operand(*node.value));
}

void Evaluator::assign(const ast::Expr& target, std::optional<ast::Operator> op,
                       const Operand& value) {
  if (target.as<ast::Wildcard>() && !op) return;
  if (const auto* index = target.as<ast::Index>())
    return assign_element(*index, at(target.span), op, value);
  if (const auto* tuple = target.as<ast::Tuple>()) {
    const Operands parts = members(value, tuple->members.size(), at(target.span));
    for (size_t i = 0; i < parts.size(); ++i) assign(*tuple->members[i], op, parts[i]);
    return;
  }
  const auto* name = target.as<ast::Name>();
  if (!name)
    throw error("not-assignable", at(target.span),
                "only a `var`, an element, or a tuple of those can be assigned");
  Value& held = scope().state.variables[variable(*name)].value;
  held = conform_to_variable(
      out, {op ? binary(*op, {held, at(target.span)}, value) : value.value, value.span}, held);
  held = transform(held, [&](Number part, Role) {
    part.assigned_at = out.steps;
    return part;
  });
}

void Evaluator::assign_element(const ast::Index& target, Span span, std::optional<ast::Operator> op,
                               const Operand& value) {
  const Operand base = operand(*target.base);
  const Subscripts indices = subscripts(target);
  if (!frame_->module->is_library) check_negative_indices(out, scope(), target, base, indices);
  if (is_tile(base.value)) {
    throw error("tile-is-immutable", span, "a tile's elements cannot be assigned")
        .note(
            "make a new tile, as in `t = where(arange(N) == i, x, t);`, or use a `shared` tensor");
  }
  const auto indexed = [&] {
    const Restore here(out.span, span);
    return Operand{index_value(out, base, indices), span};
  };
  const auto updated = [&](const Operand& old) {
    return Operand{op ? binary(*op, {read(old), span}, value) : value.value, value.span};
  };
  if (const auto* array = base.as<Array>()) {
    const auto* name = target.base->as<ast::Name>();
    if (!name || indices.size() != 1 || indices[0].kind != ast::Subscript::Kind::single)
      throw error("not-assignable", span, "only one element of a `var` array can be assigned");
    const size_t held = variable(*name);
    scope().state.variables[held].value =
        with_element(out, *array, indices[0].first, op ? updated(indexed()) : value);
    if (!frame_->module->is_library) check_indices(out, base, indices);
    return;
  }
  const Operand element = indexed();
  const View& view = *element.as<View>();
  if (!view.axes.empty()) {
    throw error("assignment-to-view", span, "this is {}, not one element", out.describe(view))
        .note("write `store(place, value);` to fill all of it");
  }
  check_writable(view, span);
  const Number data = data_for(out, view, updated(element));
  const Restore here(out.span, span);
  access(out, ir::OpKind::Store, view, {data});
}

size_t Evaluator::variable(const ast::Name& name) {
  const Scope::Name* local = scope().find(name.text);
  if (local && scope().value_of(*local).is<Poison>()) throw AlreadyReported{};
  if (local && local->kind == Scope::Kind::Var) return local->variable;
  if (!local && !frame_->module->visible.contains(name.text)) {
    CompileError failure =
        error("undeclared-variable", at(name.span), "`{}` is not declared", name.text);
    std::vector<std::string_view> locals;
    for (const Scope::Name* other : scope().names()) locals.push_back(other->span.text());
    throw suggest(failure, name.text, locals)
        ? failure
        : failure.note(fmt::format(
              "declare it with `let {0} = ...;`, or with `var {0} = ...;` if it changes",
              name.text));
  }
  CompileError failure =
      error("assignment-to-immutable", at(name.span), "`{}` cannot be assigned", name.text);
  throw local ? failure.note(at(local->span), std::string(how_to_assign(local->kind)))
              : failure.note("only a `var` inside a function can change");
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
