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

  bool operator==(const Case&) const = default;
};

// What is known along one axis of a tile.
struct Track {
  std::vector<Case> cases = {};
  bool is_masked = false;    // The author has thought of the padding, so there are no cases.
  bool is_position = false;  // It is computed from `arange` along this axis.
  bool varies = true;

  bool operator==(const Track&) const = default;
};

// An operand of something elementwise, and its value where it is not padded.
struct Lane {
  Track track;
  PaddingValue otherwise;
};

using PaddingValues = std::span<const PaddingValue>;

// Visits each way in which some of the operands are padded at once, with all of their values.
void for_each_case(const std::vector<Lane>& operands,
                   const std::function<void(const Case&, PaddingValues)>& visit);
Track combine(const std::vector<Lane>& operands,
              const std::function<PaddingValue(PaddingValues)>& fold);

// Of a tile that is one of the two, or holds both.
Track either(Track a, const Track& b);
Track flipped(Track track);
Track forget_values(Track track);
bool share_a_load(const Track& a, const Track& b);

// Adds that the edge does not hang over. False if that cannot be.
bool keep_inside(Overhang& overhang, const Edge& edge);

}  // namespace tile
