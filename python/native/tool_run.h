// A call from Python as `tilerun` would have it, so that its tuner and its checks can run it.
#pragma once

#include "python/native/jit_kernel.h"
#include "tools/run/tuned_kernel.h"

namespace tile::python {

// These write none of the call's arrays. With their result they give the tool's notes.

std::pair<Tuning, std::string> tune(JitKernel& kernel, const Request& request);

// `tilerun --check` with --grad or --tangent. It throws a UserError if a derivative differs.
std::string check_derivative(JitKernel& kernel, const Request& request, Derivation::Kind kind,
                             std::vector<std::string> wrt);

}  // namespace tile::python
