#include "compiler/check/unknown_names.h"

#include <set>

#include "compiler/check/builtins/builtin.h"
#include "compiler/check/evaluate/types.h"
#include "compiler/check/program/library.h"
#include "compiler/check/program/program.h"
#include "compiler/syntax/walk.h"

namespace tile {
namespace {

using namespace check;

// The names of one declaration, with those of its lambdas.
class Names {
 public:
  Names(const Module& module, Diagnostics& diagnostics)
      : module_(module), diagnostics_(diagnostics) {}

  void add(const ast::Function& function) {
    declare(function);
    ast::walk(function, [&](const ast::Expr& expr) { note(expr); });
  }

  void add(const ast::Constant& constant) {
    ast::walk(*constant.value, [&](const ast::Expr& expr) { note(expr); });
  }

  void warn() {
    for (const ast::Name& name : used_) {
      if (!declared_.contains(name.text) && !is_global(name.text)) warn(name, "name");
    }
    for (const ast::Name& name : launched_) {
      if (!module_.visible_kernels.contains(name.text)) warn(name, "kernel");
    }
  }

 private:
  void note(const ast::Expr& expr) {
    if (const auto* name = expr.as<ast::Name>()) used_.push_back(*name);
    if (const auto* lambda = expr.as<ast::Lambda>()) declare(*lambda->function);
  }

  void declare(const ast::Function& function) {
    for (const ast::Generic& generic : function.generics) declared_.insert(generic.name.text);
    for (const ast::Parameter& parameter : function.parameters) {
      declare(parameter.pattern);
      if (parameter.type) declare_sizes(*parameter.type);
    }
    for (const ast::Stmt& outermost : function.body.statements) {
      ast::walk_statements(outermost, [&](const ast::Stmt& statement) {
        if (const auto* binding = statement.as<ast::Binding>()) declare(binding->pattern);
        if (const auto* loop = statement.as<ast::For>()) declare(loop->index);
        if (const auto* launch = statement.as<ast::Launch>()) launched_.push_back(launch->callee);
      });
    }
  }

  void declare(const ast::Pattern& pattern) {
    if (pattern.kind == ast::Pattern::Kind::name)
      declared_.insert(pattern.name().substr(0, pattern.name().find('.')));
    for (const ast::Pattern& member : pattern.members) declare(member);
  }

  void declare_sizes(const ast::Type& type) {
    for (const ast::Type& member : type.members) declare_sizes(member);
    for (const ast::Expr* argument : arguments_of(type)) {
      if (struct_named_by(type, module_).function) declared_.insert(argument->span.text());
    }
    if (type.container.text != "tensor" || !type.shape) return;
    for (const ast::ExprPtr& extent : *type.shape) {
      ast::walk(*extent, [&](const ast::Expr& expr) {
        if (const auto* name = expr.as<ast::Name>()) declared_.insert(name->text);
      });
    }
  }

  bool is_global(std::string_view name) const {
    return module_.visible.contains(name) ||
           (!is_private(name) && (find_builtin(name) || find_in_prelude(name)));
  }

  void warn(const ast::Name& name, std::string_view kind) {
    diagnostics_.warning(
        "unchecked-name", name.span,
        fmt::format("unknown {} `{}`, in code that was not compiled", kind, name.text));
  }

  const Module& module_;
  Diagnostics& diagnostics_;
  std::set<std::string_view> declared_;
  std::vector<ast::Name> used_;
  std::vector<ast::Name> launched_;
};

}  // namespace

std::vector<Diagnostic> unknown_names(const Program& program) {
  Diagnostics diagnostics;
  for (const Module& module : program.modules) {
    if (module.is_library) continue;
    const auto check = [&](const auto& declaration) {
      Names names(module, diagnostics);
      names.add(declaration);
      names.warn();
    };
    for (const ast::Constant& constant : module.tree.constants) check(constant);
    for (const ast::Function& function : module.tree.functions) check(function);
  }
  return diagnostics.all();
}

}  // namespace tile
