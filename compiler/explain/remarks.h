// Names and words for the scheduler's remarks.
#pragma once

#include <string>

#include "compiler/ir/scheduled.h"

namespace tile {

// A sentence for `--explain`. Empty for a path that shows in the description of its op.
std::string describe(const ir::Kernel& kernel, const ir::Remark& remark);
// What follows "because".
std::string describe(ir::Why why);

// Comments for the IR's text, as `// missed tma_load x: wide_indices`.
std::string list_remarks(const ir::ScheduledKernel& kernel);

}  // namespace tile
