#pragma once

#include "compiler/passes/target.h"
#include "runtime/launch/arguments.h"

namespace tile {

// All that a variant compiled for just this launch may rely on. Every size must be known.
Assumptions assumptions_met_by(const KernelManifest& kernel, const LaunchArguments& arguments);

}  // namespace tile
