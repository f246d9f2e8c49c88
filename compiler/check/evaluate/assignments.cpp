// Assignments to variables, to their parts, and to memory.
#include <algorithm>
#include <ranges>

#include "compiler/check/evaluate/evaluator.h"
#include "compiler/check/evaluate/negative_indices.h"
#include "compiler/check/values/expect.h"
#include "compiler/check/values/fields.h"
#include "compiler/check/values/structure.h"
#include "compiler/check/values/thread_accesses.h"
#include "compiler/check/values/views.h"
#include "compiler/syntax/walk.h"

namespace tile::check {
namespace {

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

// After `var s = 0;`, a float does not fit. The mistake is in the declaration.
void advise_float_variable(CompileError& failure, Span declared, const Value& held,
                           const Value& given) {
  const auto* old = held.as<Number>();
  const auto* next = given.as<Number>();
  if (!old || !next || old->is_tile() || !is_integer(old->type()) || !is_float(next->type()))
    return;
  std::vector<Note>& notes = failure.diagnostic.notes;
  notes.insert(notes.begin(),
               {declared, fmt::format("this variable is an integer: to hold floats, start it from "
                                      "one, such as `{}(0)`",
                                      name_of(next->type()))});
}

bool is_in_memory(const Value& value) {
  const Aggregate* aggregate = as_aggregate(value);
  return aggregate ? std::ranges::all_of(aggregate->members, is_in_memory) : value.is<View>();
}

// One `[...]` or `.name` of a target such as `body.x[1]`.
struct Selector {
  const ast::Expr* expr;
  Span span;
  Operand base = {};
  Subscripts subscripts = {};

  Operand select(Emitter& out) const {
    const Restore here(out.span, span);
    const auto* field = expr->as<ast::Field>();
    return {field ? field_of(out, base, field->name) : index_value(out, base, subscripts), span};
  }

  Value replace(Emitter& out, const Operand& part) const {
    const Restore here(out.span, span);
    const auto* field = expr->as<ast::Field>();
    return field ? with_field(out, base, field->name, part)
                 : with_part(out, base, subscripts, part);
  }

  bool indexes_memory() const {
    return expr->as<ast::Index>() && is_in_memory(base.value) &&
           (base.as<View>() || base.as<Struct>());
  }
};

}  // namespace

void Evaluator::execute(const ast::Assign& node) {
  const auto* tuple = node.target->as<ast::Tuple>();
  assign(*node.target, node.op,
         tuple ? Operand{evaluate(*node.value, tuple->members.size()), at(node.value->span)}
               : operand(*node.value));
}

void Evaluator::assign(const ast::Expr& target, std::optional<ast::Operator> op,
                       const Operand& value) {
  if (target.as<ast::Wildcard>() && !op) return;
  if (base_of(target) != nullptr) return assign_part(target, op, value);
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
  try {
    held = conform_to_variable(
        out, {op ? binary(*op, {held, at(target.span)}, value) : value.value, value.span}, held);
  } catch (CompileError& failure) {
    advise_float_variable(failure, at(scope().find(name->text)->span), held, value.value);
    throw;
  }
  held = as_assigned(out, held);
}

void Evaluator::assign_part(const ast::Expr& target, std::optional<ast::Operator> op,
                            const Operand& value) {
  std::vector<Selector> path;
  const ast::Expr* root = &target;
  for (; base_of(*root) != nullptr; root = base_of(*root))
    path.insert(path.begin(), {root, at(root->span)});
  const bool is_users = !frame_->module->is_library;
  for (size_t i = 0; i < path.size(); ++i) {
    Selector& selector = path[i];
    selector.base = i == 0 ? operand(*root) : path[i - 1].select(out);
    const auto* index = selector.expr->as<ast::Index>();
    if (index) selector.subscripts = subscripts(*index);
    if (index && is_users)
      check_negative_indices(out, scope(), *index, selector.base, selector.subscripts);
  }
  if (std::ranges::any_of(path, &Selector::indexes_memory))
    return write(path.back().select(out), op, value);

  const auto* name = root->as<ast::Name>();
  if (!name)
    throw error("not-assignable", at(target.span), "only a part of a `var` can be assigned");
  const size_t held = variable(*name);
  Operand part{op ? binary(*op, path.back().select(out), value) : value.value, value.span};
  for (const Selector& selector : std::views::reverse(path)) {
    part.value = selector.replace(out, part);
    if (is_users && selector.expr->as<ast::Index>())
      check_indices(out, selector.base, selector.subscripts);
  }
  scope().state.variables[held].value = part.value;
}

void Evaluator::write(const Operand& place, std::optional<ast::Operator> op, const Operand& value) {
  const auto* view = place.as<View>();
  const bool is_element = view && view->axes.empty();
  if (view && !is_element && !value.as<Array>()) {
    throw error("assignment-to-view", place.span, "this is {}, not one element",
                out.describe(*view))
        .note("write `store(place, value);` to fill all of it, or assign an array");
  }
  if (view) check_writable(*view, place.span);
  const auto old = [&] {
    const Restore here(out.span, place.span);
    return Operand{read_place(out, place), place.span};
  };
  const Operand data{op ? binary(*op, old(), value) : value.value, value.span};
  const auto store = [&](const View& element, const Operands& parts) {
    check_writable(element, place.span);
    const Number number = data_for(out, element, parts[0]);
    const Restore here(out.span, place.span);
    return access(out, ir::OpKind::Store, element, {number});
  };
  if (is_element) {
    store(*view, {data});
  } else {
    for_each_element(out, place, {data}, store);
  }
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

}  // namespace tile::check
