#pragma once

#include "compiler/check/check.h"
#include "compiler/check/evaluate/evaluator.h"

namespace tile::check {

FixedValues fixed_values(const ast::Function& kernel, const Bindings& bindings,
                         const std::map<std::string, int64_t>& integers);

// The compile-time parameters that a launch gives, or that an adjoint shares with its kernel.
// Each optional tensor that is left out is among them, as `none`.
using GivenGenerics = std::map<std::string_view, Value>;

// Declares a kernel's compile-time parameters, sizes and parameters in the evaluator's frame, and
// writes its Extents and Grid. False if it has reported an error. A kernel that a pipeline launches
// has no program and no bindings.
bool declare_signature(Evaluator& evaluator, const Program* program, const Bindings& bindings,
                       const GivenGenerics& given);

}  // namespace tile::check
