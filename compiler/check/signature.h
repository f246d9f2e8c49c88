#pragma once

#include "compiler/check/check.h"
#include "compiler/check/evaluate/evaluator.h"

namespace tile::check {

// Whether a -D or an argument gives the compile-time parameter a value, in place of its default.
bool is_bound(const ast::Function& kernel, std::string_view name, const Bindings& bindings);

// Declares a kernel's compile-time parameters, sizes and parameters in the evaluator's frame, and
// writes its Extents and Grid. False if it has reported an error.
bool declare_signature(Evaluator& evaluator, const Program& program, const Bindings& bindings);

}  // namespace tile::check
