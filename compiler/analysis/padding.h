// Follows the zeros that pad a window, and finds the uses that they would change.
//
//   let v = load(x[0 +: 8]);     if x is shorter, v ends in 0
//   sum(v * v)                   harmless: that is still 0
//   sum(exp(v))                  harmful: now it is 1
//
// Each axis of a tile has a list of cases: which windows hang over, and what the padded elements
// then hold. An ordinary `fill` is meant to count. An extreme one, such as -inf, is meant to be
// left out, so it is followed as the zeros are. padding_masks.h has the masks.
#pragma once

#include "compiler/analysis/overhang.h"
#include "compiler/analysis/padding_notes.h"
#include "compiler/analysis/padding_values.h"

namespace tile {

struct HarmfulPadding : Exposure {
  ir::Value* harmless_if = nullptr;   // A bool of the host, if a scalar parameter decides that.
  std::optional<Scalar> replacement;  // What the use gets, if a fill or a mask chose that.
};

std::vector<HarmfulPadding> find_harmful_padding(const PaddingContext& context,
                                                 const PaddingNotes& notes);

}  // namespace tile
