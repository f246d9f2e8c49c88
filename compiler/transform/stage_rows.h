// Short rows of odd length start anywhere, so each of their elements would be moved alone. But the
// rows of a merged block, if nothing lies between them, are one aligned run of memory:
//
//   %v: bf16[64, 24] = load x[%first +: 64 of %m, 0 +: 24 of %n]
//
// becomes a load of 64 * n elements in whole vectors, which go to shared memory. From there a
// thread, or a few, takes each row. A store goes the other way.
#pragma once

#include "compiler/analysis/host_values.h"

namespace tile {

// How many of the kernel's blocks should be merged for this.
int rows_to_stage(const ir::Kernel& kernel);

// These take the merged kernel. Nothing if it has no such window.
std::optional<ir::Kernel> stage_rows(const ir::Kernel& merged);
// A bool: whether a launch has such runs. The staged kernel requires that.
ir::Value* has_runs_of_rows(const ir::Kernel& merged, HostValues& host);
// Another: whether the runs start at whole vectors, and some of their rows do not.
ir::Value* has_unaligned_rows(const ir::Kernel& merged, HostValues& host);
// Whether some rows have a fixed length that is no whole number of vectors.
bool has_odd_rows(const ir::Kernel& merged);

}  // namespace tile
