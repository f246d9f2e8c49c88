// Writes a scan or a reduction as maps, where reverse_combiners.cpp has no rule for it: its
// function reads a tensor or a tile, or it combines so many tiles that their affine maps would not
// fit.
//
//   for d in 1, 2, 4, ...:  x[i] = f(x[i - d], x[i]), where i >= d
#pragma once

#include "compiler/gradient/derive.h"

namespace tile::gradient {

void unroll_combiners(Kernel& kernel, const Wanted& wanted);

}  // namespace tile::gradient
