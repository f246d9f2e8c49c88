#pragma once

#include "compiler/ir/ir.h"

namespace tile {

// Makes loops that wait leave once an `assert` has failed.
void end_polling(ir::Kernel& kernel);

}  // namespace tile
