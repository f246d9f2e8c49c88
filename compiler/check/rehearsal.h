// Runs a block's integer arithmetic and control flow at compile time, for all its threads at once,
// to see which elements they visit. What only a launch knows, such as sizes and data, is made up.
#pragma once

#include <functional>
#include <set>

#include "compiler/ir/ir.h"

namespace tile::check {

struct Watched {
  std::set<const ir::Op*> statements;  // Varying Ifs and loops, under uniform control flow.
  std::set<const ir::Op*> accesses;    // Of single elements, inside those.
};

struct Visit {
  const ir::Op* access;
  int thread;
  int64_t offset;  // In bytes.
};

using VisitsHandler = std::function<void(const ir::Op& statement, const std::vector<Visit>&)>;

// Calls `handle` each time that a watched statement has run. It tries a few launches that meet the
// `require`s, cuts long loops short, and stops after a fixed amount of work.
void rehearse(const ir::Kernel& kernel, const Watched& watched, const VisitsHandler& handle);

}  // namespace tile::check
