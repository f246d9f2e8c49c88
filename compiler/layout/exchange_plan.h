// Plans the movement of a tile's elements between two layouts.
//
// Take 64 elements from `threads(32) * items(2)` to `items(2) * threads(32)`. Lane 0 needs item 0
// of lanes 0 and 16, and lane 1 item 1 of the same two. There are three routes:
//
//   registers  if every thread already has what it needs, as it has not here;
//   shuffles   if every warp has: here two, each between two selects (lane_plan.h);
//   shared     always: here one 8-byte store and two loads (shared_plan.h).
//
// The planner builds those that apply and keeps the cheapest. It works on digits and on one warp,
// so its time grows with the items of a thread and not with the tile.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "compiler/layout/lane_plan.h"
#include "compiler/layout/layout.h"
#include "compiler/layout/shared_plan.h"

namespace tile {

// Which element of the source each element of the result is.
struct IndexMap {
  enum class Kind : uint8_t { Identity, Reshape, Slice, Flip };
  Kind kind = Kind::Identity;
  Shape origin;  // Of a Slice: result[c] = source[origin + c], or a fill outside it.
  int axis = 0;  // Of a Flip.
};

struct ExchangeRequest {
  Layout from;
  Shape from_shape;
  Layout to;
  Shape to_shape;
  IndexMap map;
  int element_bytes = 4;
  int block_threads = kWarpSize;
  int64_t shared_budget = 40 * 1024;  // Bytes. Larger tiles take several rounds.
  bool use_shuffles = true;
};

struct ExchangePlan {
  std::variant<LanePlan, SharedPlan> route;
  // For each item of the result, the threads in which it comes from the source. The others, or all
  // if there is no guard, take a Slice's fill.
  std::vector<std::optional<Guard>> from_source;
};

ExchangePlan plan_exchange(const ExchangeRequest& request);

// The route, its instructions and its bank conflicts, in one line.
std::string describe(const ExchangePlan& plan);

// Roughly the clocks that a multiprocessor spends on the whole block's exchange, counting one for
// each shared-memory wavefront or shuffle; 0 when no element leaves its thread. Quick enough for
// layout inference to call many times.
int64_t estimate_exchange(const Layout& from, const Layout& to, const Shape& shape,
                          int element_bytes, int block_threads);

}  // namespace tile
