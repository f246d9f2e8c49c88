#pragma once

#include "tools/run/derived_run.h"

namespace tile {

// `--check` with `--grad` or `--tangent`: runs what was derived as it runs without --check, and the
// kernel on the CPU in f64, with its inputs nudged: an element at a time for an adjoint, and along
// their tangents for a tangent. It notes each derivative's worst element, and throws a UserError if
// one is further off than the kernel's narrowest float explains.
void compare_with_finite_differences(Compilation& compilation, const std::string& kernel,
                                     const DerivedRun& derived, const RunSetting& setting,
                                     const Console& console);

}  // namespace tile
