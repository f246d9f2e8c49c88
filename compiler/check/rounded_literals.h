// An f64 gets the exact value of a number of literals by computing it again. That cannot reach
// through a branch, a loop or most tile operations, and there the lost digits are an error:
//
//   var t = 0.0;
//   for i in 0..N { t += 0.1; y[i] = t * x[i]; }     // x is of f64, but t an f32 by default.
#pragma once

#include "compiler/check/values/emitter.h"

namespace tile::check {

// Reports each implicit conversion to f64 of an f32 that is computed from literals alone, of which
// one was given no type and one was rounded. False if there is any.
bool check_rounded_literals(Emitter& out);

}  // namespace tile::check
