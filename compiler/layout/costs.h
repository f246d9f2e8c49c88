// What the planner weighs, for one warp, in eighths of a multiprocessor's clock.
#pragma once

namespace tile {

constexpr int kWavefrontCost = 8;    // One a clock, shared with shuffles.
constexpr int kInstructionCost = 2;  // Four issue each clock.
constexpr int kSelectCost = 3;       // Only two of which can be integer logic.
constexpr int kBarrierCost = 8;

}  // namespace tile
