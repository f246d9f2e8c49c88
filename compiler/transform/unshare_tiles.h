#pragma once

#include "compiler/ir/ir.h"

namespace tile {

// Gives each use of a tile of zeros, or of coordinates, a tile of its own. `simplify` merges those
// of one shape, which makes their users' axes seem to be the same: see analysis/tile_axes.h.
void unshare_tiles(ir::Kernel& kernel);

}  // namespace tile
