#pragma once

#include "compiler/check/check.h"
#include "compiler/check/evaluate/evaluator.h"

namespace tile::check {

FixedValues fixed_values(const ast::Function& kernel, const Bindings& bindings,
                         const std::map<std::string, int64_t>& integers);

// Declares a kernel's compile-time parameters, sizes and parameters in the evaluator's frame, and
// writes its Extents and Grid. False if it has reported an error.
bool declare_signature(Evaluator& evaluator, const Program& program, const Bindings& bindings);

// The same for a kernel that a pipeline launches, with those compile-time parameters that the
// launch gives.
using GivenGenerics = std::map<std::string_view, Value>;
bool declare_signature(Evaluator& evaluator, const GivenGenerics& given);

}  // namespace tile::check
