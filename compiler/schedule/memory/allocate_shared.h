// Gives shared buffers and scratch their offsets. Those that are never live together share bytes.
#pragma once

#include "compiler/schedule/passes.h"

namespace tile {

// What would be left if the kernel's shared memory were allocated now, mbarriers aside. It sets
// offsets for that.
int64_t unallocated_shared_bytes(ir::ScheduledKernel& kernel, const Target& target);

}  // namespace tile
