#include "compiler/check/entry.h"

#include <algorithm>

#include "compiler/check/evaluate/evaluator.h"
#include "compiler/check/launch_rules.h"
#include "compiler/check/program/program.h"
#include "compiler/check/rounded_literals.h"
#include "compiler/check/thread_rules.h"
#include "compiler/check/values/structure.h"

namespace tile {

class EntryScope {
 public:
  std::vector<std::shared_ptr<const Program>> programs;  // The last one's module sees them all.
  check::Scope scope;
};

namespace {

using namespace check;

std::map<std::string_view, ast::Generic::Constraint> constraints_of(const ast::Function& function) {
  std::map<std::string_view, ast::Generic::Constraint> constraints;
  for (const ast::Generic& generic : function.generics) {
    if (generic.constraint_span) constraints.emplace(generic.name.text, generic.constraint);
  }
  return constraints;
}

bool same_parameters(Definition a, Definition b) {
  const auto type_of = [](const ast::Parameter& parameter) {
    return parameter.type ? parameter.type->span.text() : std::string_view();
  };
  return std::ranges::equal(a.function->parameters, b.function->parameters, {}, type_of, type_of) &&
         constraints_of(*a.function) == constraints_of(*b.function);
}

// A new `fn` replaces the earlier one with its parameter types, and overloads the others.
void inherit(const EntryScope& earlier, Module& module, Scope& scope) {
  for (const Scope::Name* name : earlier.scope.names()) {
    if (!module.visible.contains(name->span.text()))
      scope.declare(name->span, name->kind, earlier.scope.value_of(*name));
  }
  for (const auto& [name, old] : earlier.programs.back()->main().visible) {
    const auto [entry, is_new] = module.visible.emplace(name, old);
    if (is_new || entry->second.constant || !module.own.contains(name)) continue;
    std::vector<Definition>& overloads = entry->second.overloads;
    for (const Definition& definition : old.overloads) {
      if (std::ranges::none_of(
              overloads, [&](Definition other) { return same_parameters(other, definition); }))
        overloads.push_back(definition);
    }
  }
}

// Lets the functions see a `const`.
void publish(const ast::Pattern& pattern, const Scope& scope, Module& module) {
  for (const ast::Pattern& member : pattern.members) publish(member, scope, module);
  if (pattern.kind != ast::Pattern::Kind::name) return;
  module.visible[pattern.name()] = {
      .span = pattern.span,
      .module = &module,
      .value = std::make_shared<Value>(scope.value_of(*scope.find(pattern.name())))};
}

std::optional<Layout> layout_of(const Value& value) {
  if (const auto* layout = value.as<Layout>()) return *layout;
  if (const auto* view = value.as<View>()) return view->layout;
  return value.is<Number>() ? value.as<Number>()->layout() : std::nullopt;
}

void finish(Evaluator& evaluator, const ast::Expr& last, bool print, CheckedEntry& entry) {
  Emitter& out = evaluator.out;
  const Value value = evaluator.evaluate(last);
  entry.result = run_time_parts(value);
  entry.result_type = type_text(value, out.kernel);
  entry.result_layout = layout_of(value);
  if (!print || value.is<Nothing>()) return;
  const auto* view = value.as<View>();
  const bool has_no_text = value.is<Function>() || value.is<ir::MemoryOrder>() ||
                           value.is<ir::AtomicScope>() || (view && view->is_window());
  out.span = last.span;
  emit_print(out, {{has_no_text ? entry.result_type : value, last.span}});
}

}  // namespace

std::optional<CheckedEntry> check_entry(const std::shared_ptr<const EntryScope>& earlier,
                                        const EntryRequest& request, ir::Kernel& kernel,
                                        Diagnostics& diagnostics) {
  const std::shared_ptr<Program> program =
      load(SourceKind::Entry, request.path, request.text, request.include_folders, diagnostics);
  if (!program) return std::nullopt;
  const ast::File& tree = program->main().tree;
  Frame frame{.module = &program->main(), .in_kernel = true};
  auto next = std::make_shared<EntryScope>();
  if (earlier) {
    inherit(*earlier, program->main(), frame.scope);
    next->programs = earlier->programs;
  }
  next->programs.push_back(program);
  diagnostics.keep(next);

  kernel.has_blocks = true;
  Emitter out(kernel, diagnostics);
  out.stated_threads = request.threads;
  out.checks_indices = request.checks_indices;
  Evaluator evaluator(out, frame);
  CheckedEntry entry{.scope = next, .kernels = kernel_names(*program)};
  const bool succeeded = evaluator.run_to_limit([&] {
    for (const ast::Stmt& statement : tree.statements) {
      evaluator.run({&statement, 1});
      const auto* binding = statement.as<ast::Binding>();
      if (binding && binding->kind == ast::Binding::Kind::constant)
        publish(binding->pattern, frame.scope, program->main());
    }
    if (tree.result) finish(evaluator, *tree.result, request.print_result, entry);
  });
  if (!succeeded || !check_thread_rules(out) || !check_rounded_literals(out)) return std::nullopt;
  add_launch_rules(out);

  for (const std::string_view name : evaluator.visible_names()) entry.names.emplace_back(name);
  for (const Scope::Name* name : frame.scope.names())
    std::ranges::copy(parts_and_ingredients(frame.scope.value_of(*name)),
                      std::back_inserter(entry.held));
  next->scope = std::move(frame.scope);
  return entry;
}

}  // namespace tile
