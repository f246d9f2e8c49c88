#pragma once

#include "tools/run/adjoint_run.h"

namespace tile {

// `tilerun --grad --check`: runs the adjoint as it runs without --check, and the kernel on the CPU
// in f64 with one input element nudged at a time. It notes each gradient's worst element, and
// throws a UserError if one is further off than the kernel's narrowest float explains.
void compare_with_finite_differences(Compilation& compilation, const std::string& kernel,
                                     const AdjointRun& adjoint, const RunSetting& setting,
                                     const Console& console);

}  // namespace tile
