// Routes a permutation within a warp one bit of the lane's number at a time.
//
// To transpose 2 x 2, lane 0 gives its item 1 and lane 1 its item 0, and each puts what it gets
// where the other was: one shuffle and three selects. Four lanes of four items do it twice over, in
// 12 selects where sending each element straight to its lane takes 16.
#pragma once

#include <optional>
#include <vector>

#include "compiler/layout/lane_plan.h"

namespace tile {

// Between lanes that differ only in `bit`.
struct Trade {
  int bit;
  int low_item;   // What the lane with the bit clear gives, and where it puts what it gets.
  int high_item;  // The same for the other lane.
};

struct Butterfly {
  std::vector<Trade> trades;
  LaneNeeds rest;  // After them, each lane has all that it needs.
};

// Nothing if an element is wanted twice, or lanes on one side of a bit would give different items.
std::optional<Butterfly> plan_butterfly(LaneNeeds needs);

}  // namespace tile
