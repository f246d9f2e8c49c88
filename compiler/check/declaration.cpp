#include "compiler/check/declaration.h"

#include <algorithm>

#include "compiler/check/evaluate/types.h"
#include "compiler/check/program/program.h"

namespace tile {
namespace {

DeclaredParameter declare(const ast::Function& kernel, const ast::Parameter& source) {
  DeclaredParameter parameter{std::string(source.pattern.name()),
                              source.type && source.type->container.text == "tensor",
                              check::permission_of(source)};
  if (!parameter.is_tensor || !source.type->shape) return parameter;
  parameter.is_optional = check::is_optional(source);
  if (source.type->has_leading_axes) parameter.leading = source.type->shape->front()->span.text();
  for (const ast::ExprPtr& extent : *source.type->shape) {
    const auto* name = extent->as<ast::Name>();
    parameter.compile_time_axes.push_back(
        name && std::ranges::any_of(kernel.generics, [&](const ast::Generic& generic) {
          return generic.name.text == name->text;
        }));
  }
  return parameter;
}

bool has_written_adjoint(const ast::Function& function) {
  return function.kind != ast::Function::Kind::fn &&
         std::ranges::any_of(function.clauses,
                             [](const ast::Clause& clause) { return clause.name.text == "grad"; });
}

}  // namespace

std::vector<DeclaredParameter> declared_parameters(const Program& program,
                                                   const std::string& kernel) {
  const ast::Function& function = find_kernel(program, kernel);
  std::vector<DeclaredParameter> parameters;
  for (const ast::Parameter& source : function.parameters)
    parameters.push_back(declare(function, source));
  return parameters;
}

std::vector<std::string> optional_tensors(const Program& program, const std::string& kernel) {
  std::vector<std::string> names;
  for (const DeclaredParameter& parameter : declared_parameters(program, kernel)) {
    if (parameter.is_optional) names.push_back(parameter.name);
  }
  return names;
}

bool may_have_written_adjoint(const Program& program, const std::string& kernel) {
  const ast::Function& function = find_kernel(program, kernel);
  if (function.kind == ast::Function::Kind::kernel) return has_written_adjoint(function);
  return std::ranges::any_of(program.modules, [](const check::Module& module) {
    return std::ranges::any_of(module.tree.functions, has_written_adjoint);
  });
}

}  // namespace tile
