// Lowers a kernel that has been through the passes to the function that each of its threads runs.
#pragma once

#include "compiler/arch/target.h"
#include "compiler/lower/primitives.h"

namespace tile::lower {

// The function's parameters are entry_inputs(kernel). Adds the places that it reports from to
// `sites`.
Entry lower_entry(const ir::ScheduledKernel& kernel, const Target& target,
                  const std::string& symbol, Builder& builder, Primitives& device,
                  std::vector<Site>& sites);

}  // namespace tile::lower
