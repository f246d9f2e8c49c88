// Puts tiles that are indexed at run time in shared tensors.
//
//   %x = extract %t, %i       becomes      store copy[0 +: 64], %t
//                                          %x = load copy[%i], 0
//
// The store goes in the region that defines the tile. So a loop over a tile's elements stores it
// once, and an extract under varying control flow, where no barrier can stand, needs none.
#pragma once

#include "compiler/ir/ir.h"

namespace tile {

// Leaves only the Slices and Extracts that have constant positions and that all threads reach.
void share_indexed_tiles(ir::Kernel& kernel);

}  // namespace tile
