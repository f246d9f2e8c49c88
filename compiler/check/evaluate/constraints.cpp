#include "compiler/check/evaluate/constraints.h"

#include <algorithm>

namespace tile::check {

using Constraint = ast::Generic::Constraint;

ScalarType type_for_untyped(const ast::Generic& generic, ScalarType by_default) {
  if (generic.constraint == Constraint::floats && is_integer(by_default)) return ScalarType::F32;
  // `zeros(4)` on a command line is of floats. Any fraction is refused when it is converted.
  if (generic.constraint == Constraint::integers && is_float(by_default)) return ScalarType::I32;
  return by_default;
}

void check_constraint(const Emitter& out, const ast::Generic& generic, const Module& module,
                      const Operand& operand) {
  if (generic.constraint == Constraint::none) return;
  const std::string_view name = generic.constraint_span.text();
  if (const auto own = module.visible.find(name); own != module.visible.end()) {
    throw error("bad-constraint", generic.constraint_span,
                "this `{}` is not the constraint, which a name of the program hides", name)
        .note(own->second.span, "rename this one");
  }
  const bool wants_float = generic.constraint == Constraint::floats;
  const auto* type = operand.as<ScalarType>();
  if (type && (wants_float ? is_float(*type) : is_integer(*type))) return;
  throw error("unmet-constraint", operand.span, "`{}` must be {} type, but it is {}",
              generic.name.text, wants_float ? "a float" : "an integer",
              type ? fmt::format("`{}`", name_of(*type)) : out.describe(operand.value));
}

int count_constraints(const ast::Function& function) {
  return static_cast<int>(std::ranges::count_if(function.generics, [](const ast::Generic& generic) {
    return generic.constraint != Constraint::none;
  }));
}

}  // namespace tile::check
