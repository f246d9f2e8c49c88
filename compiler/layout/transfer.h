// An exchange with its index map applied: both sides name elements by the same few indices.
//
// To flip `threads(8) * items(2)` in place, the source holds index 2t + i and the target wants
// 15 - 2t - i. The routes need know no more of layouts, shapes, slices or flips than this.
#pragma once

#include <optional>
#include <vector>

#include "compiler/layout/exchange_plan.h"
#include "compiler/layout/thread_sum.h"

namespace tile {

struct TransferSide {
  int item_count = 0;
  // The items that matter in some thread. Every Index of the side has an entry for each of these.
  std::vector<int> items;
  std::vector<Index> axes;
  // Source: outside them an item is excess and has the index of a real element, so it must not be
  // sent. Target: outside them nothing is wanted.
  std::vector<Bound> bounds;
};

struct Transfer {
  TransferSide source;
  TransferSide target;
  Shape extents;
  ThreadSum source_copy;
  int element_bytes;
  int block_threads;
};

Transfer make_transfer(const ExchangeRequest& request);

// The bounds within which an item of the result comes from the source, for every item.
std::vector<Bound> slice_bounds(const ExchangeRequest& request);

// The result's source item for each item (-1 for any), if that is the same in every thread.
std::optional<std::vector<int>> find_renaming(const Transfer& transfer);

// The same transfer for any one warp, if both sides give each warp the same share of the indices.
// Its bounds still depend on the warp.
std::optional<Transfer> within_warp(const Transfer& transfer);

// For a transfer from within_warp: where in the warp each target item is, if all of them are there.
std::optional<LaneNeeds> find_lane_needs(const Transfer& transfer);

}  // namespace tile
