// A rule is checked with a gradient of its result's type, but runs with one of 32 bits or more:
//
//   fn halved_back(x: f16, g: f16) -> f16 { return g / 2; }    // divides in f32
//
// Otherwise a `grad` clause on an f16 function would lose the gradients below 6e-8, which the same
// function keeps without it. What does not follow from the gradient rounds as it is written.
#pragma once

#include "compiler/ir/ir.h"

namespace tile::gradient {

void widen_rules(ir::Kernel& kernel);

}  // namespace tile::gradient
