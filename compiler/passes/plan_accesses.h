#pragma once

#include "compiler/ir/ir.h"

namespace tile {

// How many elements each instruction of a planned access moves when its tile is in `layout`.
int access_width(const ir::Op& access, const Layout& layout);

}  // namespace tile
