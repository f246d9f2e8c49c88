#pragma once

#include <string>

#include "compiler/analysis/assumptions.h"
#include "compiler/ir/scheduled.h"

namespace tile {

// What the passes decided, line by line of the source: the text of `tilec --explain`.
std::string explain(const ir::ScheduledKernel& kernel, const Assumptions& assumptions);

}  // namespace tile
