// The shapes of a call's outputs, in terms of sizes that only act like integers (torch.SymInt).
//
// It runs the manifest's shape steps on those objects. Sums, products and quotients stay symbolic.
// A comparison asks the objects, and any other step asks for their values, so that their owner
// knows what the answer depends on. The launch checks the shapes again, exactly.
#pragma once

#include "python/native/arguments.h"

namespace tile::python {

// In `outline`, 0 stands for every integer that is not a compile-time one. `symbols` has the real
// shapes, scalars and sizes by name. Gives (name, type, shape) for each `out` tensor that was left
// out.
nb::list missing_outputs(JitKernel& kernel, Arguments& outline, const nb::dict& symbols);

}  // namespace tile::python
