#pragma once

namespace tile {

// A host program may add to an address, and look at it modulo this. See launch/launch_plan.h.
constexpr int kAlignmentSeen = 16;

}  // namespace tile
