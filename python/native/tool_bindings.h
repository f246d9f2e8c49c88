#pragma once

#include "python/native/errors.h"

namespace tile::python {

// All that the module has of `tilec`, `tilerun` and the REPL.
void add_tools(nb::module_& module);

}  // namespace tile::python
