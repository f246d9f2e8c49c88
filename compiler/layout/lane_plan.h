// Moves items within a warp by selects and shuffles.
//
// In a shuffle each lane offers one value and takes one. From blocked to striped with two items,
// lanes 0 and 1 both want their item 0 from lane 0, which cannot offer both of its items at once.
// So odd lanes fetch their item 1 first:
//
//   a = shuffle(lane < 16 ? x0 : x1)      y0 = lane is even ? a : b
//   b = shuffle(lane < 16 ? x1 : x0)      y1 = lane is even ? b : a
//
// In general the moves are the edges of a bipartite graph of lanes, and a schedule is a colouring
// of them. Taking the first free colour gives the exclusive-or schedule when all sizes are powers
// of two, and unlike a derivation from bit matrices it also serves shifts and copies. With an odd
// number of items, colouring by item is better: all lanes offer the same item, and each then
// rotates what it got into place. Small transposes do better in stages: see butterfly.h.
#pragma once

#include <cstdint>
#include <vector>

#include "compiler/layout/lane_formula.h"

namespace tile {

struct LaneSlot {
  int lane = -1;
  int item = -1;
  bool exists() const { return lane >= 0; }
};

// For each item of the result, where each lane finds it; nowhere, if it has no use for it.
using LaneNeeds = std::vector<PerLane<LaneSlot>>;

struct LaneStep {
  enum class Kind : uint8_t {
    Select,   // The first operand in the lanes whose bit is set in `detail`, else the second.
    Shuffle,  // The operand of the lane that formulas[detail] gives.
    Pack,     // Narrow elements as a 32-bit word, the first one lowest.
    Unpack,   // Element number `detail` of a word.
  };
  Kind kind;
  std::vector<int> operands;
  uint32_t detail = 0;
};

// A straight-line program. Its values are the source's items and then the steps' results.
struct LanePlan {
  std::vector<LaneStep> steps;
  std::vector<LaneFormula> formulas;
  std::vector<int> results;  // The value of each item; -1 for any.

  int count(LaneStep::Kind kind) const;
  int64_t cost(int element_bytes) const;  // In the units of costs.h.
};

LanePlan plan_lanes(const LaneNeeds& needs, int source_items, int element_bytes);

}  // namespace tile
