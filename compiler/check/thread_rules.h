#pragma once

#include "compiler/check/values/emitter.h"

namespace tile::check {

// The checks that need the whole kernel: what must be uniform, what the launch must be able to
// compute, and whether the stated layouts fit one block. Sets the kernel's levels and thread count.
// False if it has reported an error.
bool check_thread_rules(Emitter& out);

}  // namespace tile::check
