// A kernel's code for a GPU, to read: its PTX, or the words of --explain.
#pragma once

#include "python/native/jit_kernel.h"

namespace tile::python {

// Of the one variant that this call launches, or would launch if its arrays were on a GPU.
std::string listing_of_call(JitKernel& kernel, Request request, bool explain);

// Of all that `tilec` compiles with these -D, and perhaps with --grad or --tangent.
std::string listing_of_kernel(JitKernel& kernel, std::map<std::string, std::string> defines,
                              bool explain, std::optional<Derivation::Kind> derived,
                              std::vector<std::string> wrt);

}  // namespace tile::python
