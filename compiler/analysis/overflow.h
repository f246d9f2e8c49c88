// Finds the i32 arithmetic on sizes and indices that a large launch would wrap.
//
//   N * (N - 1) / 2      tid() * H * L      i * 128 + arange(128)      must not wrap
//   tid() * 1664525      ids[i] * D         seed * N                   may: a hash, data, a scalar
#pragma once

#include "compiler/analysis/launch_values.h"

namespace tile {

struct Overflow {
  const ir::Op* op;
  ir::Value* fits;  // A bool of `host`.
};

std::vector<Overflow> find_overflows(const ir::Kernel& kernel, LaunchValues& host);

}  // namespace tile
