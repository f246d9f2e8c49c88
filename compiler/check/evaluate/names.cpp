// What a name means: a local, then the file's and its imports', then the prelude's, then a builtin.
#include <algorithm>

#include "compiler/check/evaluate/evaluator.h"
#include "compiler/check/evaluate/types.h"
#include "compiler/check/program/library.h"
#include "compiler/syntax/walk.h"

namespace tile::check {
namespace {

bool can_be_called(const Value& value) { return value.is<Function>() || value.is<ScalarType>(); }

}  // namespace

Value Evaluator::look_up(const ast::Name& name, bool to_call) {
  std::optional<Value> first;
  const auto accepts = [&](const Value& value) {
    if (value.is<Poison>()) throw AlreadyReported{};
    if (!first) first = value;
    return !to_call || can_be_called(value);
  };
  for (const Scope::Name* local = scope().find(name.text); local;
       local = scope().hidden_by(*local)) {
    if (accepts(scope().value_of(*local))) return scope().value_of(*local);
  }
  const Module& module = *frame_->module;
  if (const auto found = module.visible.find(name.text); found != module.visible.end()) {
    // `const sum = sum(...)` calls the library's.
    const auto state = constants_.find(found->second.constant);
    if (!to_call || state == constants_.end() || state->second ||
        (!find_in_prelude(name.text) && !find_builtin(name.text))) {
      if (Value value = value_of(found->second, name); accepts(value)) return value;
    }
  }
  if (module.is_library || !is_private(name.text)) {
    if (const Symbol* symbol = find_in_prelude(name.text)) return value_of(*symbol, name);
    if (const Value* builtin = find_builtin(name.text); builtin && accepts(*builtin))
      return *builtin;
  }
  if (first) return *first;
  throw unknown_name(name);
}

void Evaluator::check_unambiguous(const Symbol& symbol, const ast::Name& use) const {
  if (!symbol.rival) return;
  throw error("ambiguous-import", at(use.span), "two imported files define `{}`", use.text)
      .note(symbol.span, "one is here")
      .note(symbol.rival, "the other is here");
}

Value Evaluator::value_of(const Symbol& symbol, const ast::Name& use) {
  check_unambiguous(symbol, use);
  if (symbol.value) return *symbol.value;
  return symbol.constant ? constant_value(symbol, use)
                         : Function{use.text, nullptr, symbol.overloads};
}

Value Evaluator::constant_value(const Symbol& symbol, const ast::Name& use) {
  const ast::Constant& constant = *symbol.constant;
  const auto [entry, is_new] = constants_.try_emplace(&constant);
  std::optional<Value>& value = entry->second;
  if (!is_new && !value)
    throw error("constant-cycle", at(use.span), "`{}` is defined in terms of itself", use.text);
  if (!is_new) return *value;
  Frame frame{.module = symbol.module};
  ir::Region unused;
  const Restore current(frame_, &frame);
  const Restore region(out.region, &unused);
  const Restore body(out.body, Emitter::Body::Kernel);
  const Restore no_trial(out.trial_deadline, std::nullopt);
  const Restore effects(out.effects, out.effects);
  attempt([&] {
    const Operand given = compile_time(*constant.value, "a `const`");
    if (std::ranges::any_of(unused.ops, [](const ir::Op& op) { return op.results.empty(); })) {
      throw error("not-compile-time", given.span,
                  "a `const` outside a function cannot do anything at run time");
    }
    value = constant.type ? TypeMatcher(*this).conform(*constant.type, given) : given.value;
  });
  if (!value) value = Poison{};
  return *value;
}

bool Evaluator::is_user_constant(std::string_view name) const {
  const auto found = frame_->module->visible.find(name);
  return found != frame_->module->visible.end() && found->second.overloads.empty() &&
         (!found->second.module->is_library || frame_->module->is_library);
}

std::vector<std::string_view> Evaluator::visible_names() const {
  std::vector<std::string_view> names;
  for (const Scope::Name* local : scope().names()) names.push_back(local->span.text());
  for (const auto& [name, symbol] : frame_->module->visible) names.push_back(name);
  for (const auto& library : {prelude_names(), builtin_names()})
    std::ranges::remove_copy_if(library, std::back_inserter(names), is_private);
  return names;
}

CompileError Evaluator::unknown_name(const ast::Name& name) const {
  if (name.text == "tune") {
    return error("misplaced-tune", at(name.span),
                 "`tune(...)` can only be the whole default of a kernel's compile-time parameter, "
                 "or the whole value of a hint")
        .note("write `kernel name<B = tune(128, 64)>(...)`, and use `B` here");
  }
  CompileError failure = error("unknown-name", at(name.span), "unknown name `{}`", name.text);
  const Symbols& kernels = frame_->module->visible_kernels;
  if (const auto kernel = kernels.find(name.text); kernel != kernels.end()) {
    return failure.note(kernel->second.module->is_library ? Span() : kernel->second.span,
                        out.kernel.is_pipeline
                            ? "this kernel is not called, but launched: write `launch` before it"
                            : "this kernel cannot be called; put what is to be shared in a `fn`");
  }
  if (const std::string_view advice = advice_for_foreign_name(name.text); !advice.empty())
    return failure.note(std::string(advice));
  for (const Frame* outer = frame_->caller; outer; outer = outer->caller) {
    if (const Scope::Name* other = outer->scope.find(name.text);
        other && !outer->module->is_library) {
      return failure.note(other->span,
                          "a `fn` does not see its caller's names; pass this as an argument");
    }
  }
  suggest(failure, name.text, visible_names());
  return failure;
}

Value Evaluator::make_lambda(const ast::Function& lambda) {
  Function result{.overloads = {{&lambda, frame_->module}}, .in_kernel = frame_->in_kernel};
  const std::set<std::string_view> free = ast::free_names(lambda);
  std::set<std::string_view> seen;
  std::vector<Value> values;
  ast::walk(lambda, [&](const ast::Expr& expr) {
    out.spend(1);
    const auto* name = expr.as<ast::Name>();
    const Scope::Name* local =
        name && seen.insert(name->text).second ? scope().find(name->text) : nullptr;
    if (!local) return;
    // A function that the name hides can still be called.
    const Scope::Name* callable = local;
    while (callable && !can_be_called(scope().value_of(*callable)))
      callable = scope().hidden_by(*callable);
    const auto capture = [&](const Scope::Name& outer) {
      result.captures.push_back({outer.span, values.emplace_back(scope().value_of(outer))});
    };
    if (callable) capture(*callable);
    if (local != callable && free.contains(name->text)) capture(*local);
  });
  result.parts = count_parts(values, out.span);
  return result;
}

}  // namespace tile::check
