#pragma once

#include "compiler/check/values/emitter.h"

namespace tile::check {

// The rules that need all of a kernel's or a pipeline's ops. False if it has reported an error.
bool check_whole_kernel(Emitter& out);

}  // namespace tile::check
