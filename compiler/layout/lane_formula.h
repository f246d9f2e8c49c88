// The few instructions that give each lane the number of the lane that it shuffles from.
#pragma once

#include <cstdint>
#include <variant>
#include <vector>

#include "compiler/layout/thread_sum.h"

namespace tile {

// (lane * multiplier + addend) % 32: rotations and broadcasts.
struct LaneArithmetic {
  int multiplier;
  int addend;
};

// The exclusive or of a constant and of masked shifts of the lane: any map linear over GF(2).
struct LaneBits {
  struct Move {
    int shift;  // To the left if positive.
    int mask;
  };
  int constant;
  std::vector<Move> moves;
};

// Bit b of the result is bit `lane` of planes[b]: any map at all.
struct LaneTable {
  std::array<uint32_t, 5> planes;
};

using LaneFormula = std::variant<LaneArithmetic, LaneBits, LaneTable>;

// The shortest formula for the entries that are not negative.
LaneFormula fit_lane_formula(const PerLane<int>& lanes);
int evaluate(const LaneFormula& formula, int lane);
int instruction_count(const LaneFormula& formula);

}  // namespace tile
