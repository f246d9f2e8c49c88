// Which way an integer goes as a block's index grows, if nothing wraps. It guides choices of order,
// and proves nothing.
#pragma once

#include "compiler/ir/ir.h"

namespace tile {

enum class Trend : uint8_t { Level, Rises, Falls, Unknown };

Trend trend_along(const ir::Value* value, int grid_axis);

}  // namespace tile
