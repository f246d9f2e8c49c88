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
  for (const ast::ExprPtr& extent : *source.type->shape) {
    const auto* name = extent->as<ast::Name>();
    parameter.compile_time_axes.push_back(
        name && std::ranges::any_of(kernel.generics, [&](const ast::Generic& generic) {
          return generic.name.text == name->text;
        }));
  }
  return parameter;
}

}  // namespace

std::vector<DeclaredParameter> declared_parameters(const Program& program,
                                                   const std::string& kernel) {
  std::vector<DeclaredParameter> parameters;
  for (const ast::Function& function : program.main().tree.functions) {
    if (function.kind == ast::Function::Kind::fn || function.name.text != kernel) continue;
    for (const ast::Parameter& source : function.parameters)
      parameters.push_back(declare(function, source));
  }
  return parameters;
}

}  // namespace tile
