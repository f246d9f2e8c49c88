// `tilerun --grad` and `--tangent`: an adjoint or a tangent, with a value for each parameter that
// the command line leaves out.
#pragma once

#include <set>

#include "tools/run/ready_kernel.h"

namespace tile {

struct DerivedRun {
  Runnable runnable;
  GivenValues values;
  std::shared_ptr<const ir::Kernel> kernel = {};  // Null if it was compiled already.
  std::set<std::string> untouched = {};           // The arguments that it is known not to read.
};

DerivedRun derived_run(Compilation& compilation, const std::string& kernel,
                       const RunSetting& setting, const Console& console);
// The code must outlive the result.
DerivedRun compiled_run(const Generated& code, const Runnable& forward, const RunSetting& setting,
                        const Console& console);

}  // namespace tile
