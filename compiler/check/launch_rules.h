#pragma once

#include "compiler/check/values/emitter.h"

namespace tile::check {

// Makes the kernel refuse the launches whose sizes would silently give a wrong result: those that
// wrap an index, and those whose padding counts in a result.
void add_launch_rules(Emitter& out);

}  // namespace tile::check
