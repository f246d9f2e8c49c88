// What PyTorch is asked before each launch. In Python the asking would take as long as all the
// rest.
#pragma once

#include "python/native/errors.h"

namespace tile::python {

// Whether they are their memory and no more, and no tracer or transform is watching.
bool are_plain(const nb::list& tensors);
// Forward mode counts: it must come to its error, and not lose its tangents.
bool need_gradients(const nb::list& tensors);

}  // namespace tile::python
