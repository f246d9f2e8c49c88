// Which way an integer goes as an index grows, if nothing wraps.
#pragma once

#include "compiler/ir/ir.h"

namespace tile {

enum class Trend : uint8_t { Level, Rises, Falls, Unknown };

// A guess, which guides choices of order and proves nothing.
Trend trend_along(const ir::Value* value, int grid_axis);

// A proof, for a For that counts up. A bool rises if it can only turn true.
Trend trend_in(const ir::Op& loop, const ir::Value* value);

}  // namespace tile
