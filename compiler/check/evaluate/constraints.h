// `<T: float>` and `<I: integer>`. Like `tune`, these two names are forms of a signature, so what
// a caller's arguments make of a kernel's parameters is known before anything is evaluated.
#pragma once

#include "compiler/check/values/emitter.h"

namespace tile::check {

// What the parameter becomes when only numbers without a type of their own tell it: a whole number
// can be a float.
ScalarType type_for_untyped(const ast::Generic& generic, ScalarType by_default);

// Throws at the operand unless it meets the constraint, if there is one. `module` declares it.
void check_constraint(const Emitter& out, const ast::Generic& generic, const Module& module,
                      const Operand& operand);

int count_constraints(const ast::Function& function);

}  // namespace tile::check
