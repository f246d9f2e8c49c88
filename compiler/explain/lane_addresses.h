// Where the lanes of a warp go in one instruction of an access, for --explain.
#pragma once

#include "compiler/ir/ir.h"
#include "compiler/layout/thread_sum.h"

namespace tile {

// In bytes from lane 0's address. Nothing if that depends on data, or on a stride that only the
// launch knows.
std::optional<PerLane<int64_t>> lane_addresses(const ir::Kernel& kernel, const ir::Op& access);

}  // namespace tile
