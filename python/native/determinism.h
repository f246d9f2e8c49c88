#pragma once

#include <string>

#include "compiler/analysis/assumptions.h"
#include "compiler/ir/ir.h"

namespace tile {
class Program;
}

namespace tile::python {

// Why a launch's result may differ from run to run, as "FILE:LINE:COLUMN: REASON"; empty if it
// cannot. Of a pipeline's kernels, only those that have variants are launched.
std::string why_results_vary(const Program& program, const ir::Kernel& kernel,
                             const Variants& variants);

// A tangent runs the kernel again, and must get the results of its first launch. Throws a
// CompileError if the user's code depends on what an atomic finds.
void refuse_tickets(const Program& program, const ir::Kernel& kernel);

}  // namespace tile::python
