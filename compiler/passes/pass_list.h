// The passes by name, for the driver and for `tile_opt`.
#pragma once

#include <span>
#include <string_view>

#include "compiler/passes/passes.h"

namespace tile {

struct Pass {
  std::string_view name;
  void (*run)(ir::Kernel&, const PassContext&);
};

// In the order in which `run_passes` runs them. Some occur more than once.
std::span<const Pass> pass_list();

}  // namespace tile
