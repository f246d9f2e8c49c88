#pragma once

#include "python/native/arguments.h"

namespace tile::python {

// Gives the `out` tensors, of which it allocates those that are missing: None, one, or a tuple.
nb::object launch(JitKernel& kernel, const Arguments& arguments, Request request);

}  // namespace tile::python
