#pragma once

#include "compiler/analysis/assumptions.h"
#include "runtime/launch/arguments.h"

namespace tile {

// The variants that just this launch needs, each relying on all that it may. Every size must be
// known. Throws the UserError of a pipeline that would be refused.
Variants variants_met_by(const KernelManifest& interface, const LaunchArguments& arguments,
                         int processors);

}  // namespace tile
