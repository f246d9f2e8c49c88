#pragma once

#include <optional>

#include "compiler/ir/ir.h"

namespace tile {

// What a normalized loop ran over: its count is that of the steps from `low` that are below `high`.
struct LoopRange {
  const ir::Value* low;  // Null for 0.
  const ir::Value* high;
  int64_t step;
};
std::optional<LoopRange> range_behind(const ir::Value* count);

}  // namespace tile
