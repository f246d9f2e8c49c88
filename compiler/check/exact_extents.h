// The host checks an extent and the device computes it again, so the two must agree to the bit.
// They may not on `exp`, `log` and the other functions that each device approximates.
#pragma once

#include "compiler/check/values/emitter.h"

namespace tile::check {

// Reports an extent that depends on such a function, and then gives false.
bool check_exact_extents(Emitter& out);

}  // namespace tile::check
