#pragma once

#include "python/native/arguments.h"
#include "tools/run/kernel_run.h"

namespace tile::python {

// Gives the `out` tensors, of which it allocates those that are missing: None, one, or a tuple.
nb::object launch(JitKernel& kernel, const Arguments& arguments, Request request);

// Takes each call's arguments by name, and gives a list of their results. It gives None, and
// launches nothing, if one needs a detour or copies.
nb::object launch_each(JitKernel& kernel, const nb::list& calls);

// Launches it once as a call would, and then many more times. Also gives the bytes of the tensors
// that one launch reads and writes.
std::pair<Timing, uint64_t> time_launch(JitKernel& kernel, const Arguments& arguments,
                                        Request request);

}  // namespace tile::python
