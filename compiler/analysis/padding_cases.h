// The ways in which one axis of a tile can be padded, and how those of several tiles combine.
#pragma once

#include <functional>

#include "compiler/analysis/overhang.h"
#include "compiler/analysis/padding_values.h"

namespace tile {

struct Case {
  Overhang overhang;
  End end = End::Last;  // Of the tile, which a flip makes differ from the windows'.
  PaddingValue value = {};
  bool is_replaced = false;  // A fill or a mask has put in a value other than 0.

  bool operator==(const Case&) const = default;
};

// What is known along one axis of a tile.
struct Track {
  std::vector<Case> cases = {};
  // What elements without padding hold, if a test of positions decides that. These have no edges.
  std::vector<Case> splits = {};
  bool is_position = false;  // It is computed from `arange` along this axis.
  bool varies = true;

  bool operator==(const Track&) const = default;
};

// An operand of something elementwise, and its value where it is not padded.
struct Lane {
  Track track;
  PaddingValue otherwise;
};

// One way in which some operands are padded at once, or none is.
struct Joint : Case {
  std::vector<PaddingValue> values;  // Of each operand.
  std::vector<bool> is_padded;
};

// Visits those that have padding.
void for_each_case(const std::vector<Lane>& operands,
                   const std::function<void(const Joint&)>& visit);
// `fold` sets the result's value.
Track combine(const std::vector<Lane>& operands, const std::function<void(Joint&)>& fold);

// Of a tile that is one of the two, or holds both.
Track either(Track a, const Track& b);
Track flipped(Track track);
Track forget_values(Track track);
// Its elements no longer lie where they did along the axis.
Track moved(Track track);
bool share_a_load(const Track& a, const Track& b);

// Whether a mask or a fill has had a say in it.
bool is_masked(const Track& track);
// Of a bool that is true for some elements along the axis, and false for others.
std::vector<Case> splits_on(const ir::Value* test, int axis);
// The same cases, where the condition holds too.
Track provided(Track track, const Condition& condition);

// Adds that the edge does not hang over. False if that cannot be.
bool keep_inside(Overhang& overhang, const Edge& edge);

}  // namespace tile
