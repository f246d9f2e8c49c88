// Each target's list of passes.
#pragma once

#include <span>
#include <string_view>

#include "compiler/schedule/passes.h"

namespace tile {

struct Pass {
  std::string_view name;
  PassFunction* run;
};

// In order. Some occur more than once.
std::span<const Pass> passes_for(const Target& target, const ir::Kernel& kernel);
// Those of every target, and the transforms that only adjoints get by default.
std::vector<Pass> all_passes();

ir::ScheduledKernel schedule(const ir::Kernel& kernel, const PassContext& context);

}  // namespace tile
