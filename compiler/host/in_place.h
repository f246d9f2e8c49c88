#pragma once

#include "compiler/ir/ir.h"

namespace tile {

// Sets each written parameter's `races_with`.
void find_races_in_place(const ir::Kernel& kernel, std::vector<Parameter>& parameters);

// Whether one parameter may be read after another has been written. If not, it makes no difference
// whether they are the same view.
bool may_read_after_writing(const ir::Kernel& kernel, int read, int written);

}  // namespace tile
