// `tilerun --grad`: an adjoint, with a value for each parameter that the command line leaves out.
#pragma once

#include "tools/run/ready_kernel.h"

namespace tile {

struct AdjointRun {
  Runnable runnable;
  GivenValues values;
  std::shared_ptr<const ir::Kernel> kernel = {};  // Null if it was compiled already.
};

AdjointRun derived_adjoint(Compilation& compilation, const std::string& kernel,
                           const RunSetting& setting, const Console& console);
// The code must outlive the result.
AdjointRun compiled_adjoint(const Generated& code, const Runnable& forward,
                            const RunSetting& setting, const Console& console);

}  // namespace tile
