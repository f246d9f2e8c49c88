// Where a change of shape takes a tile's padding.
#pragma once

#include "compiler/analysis/padding_cases.h"

namespace tile {

// Of the op's result along one axis. `before` has a track for each axis of its first operand.
Track track_through_shape(const ir::Op& op, std::span<const Track> before, int axis);

}  // namespace tile
