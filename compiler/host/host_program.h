// Writes the host program of runtime/abi/manifest.h for a kernel.
#pragma once

#include <span>

#include "compiler/analysis/assumptions.h"
#include "compiler/ir/ir.h"
#include "compiler/ir/scheduled.h"

namespace tile {

// The step that fetches what an op gets from the launch, if it is such an op: an input's value, or
// the address of an access's tensor.
std::optional<Step> input_of(const ir::Kernel& kernel, const ir::Op& op);
bool same_input(const Step& a, const Step& b);
// The arguments of a kernel's entry. Tensor maps come last, and `index` is their multi-stage
// buffer.
std::vector<Step> entry_inputs(const ir::ScheduledKernel& kernel, bool check);

struct HostVariant {
  Assumptions assumptions;
  ir::ScheduledKernel kernel;
  int entry = 0;
  int cluster = 1;  // The entry's. Blocks that split a tile but never meet need none.
};

// `kernel` is as the checker gave it. It leaves a pipeline's `launched` empty.
KernelManifest write_host_program(const ir::Kernel& kernel, const Target& target,
                                  std::span<const HostVariant> variants);
// The same for a pipeline that stands for a kernel.
KernelManifest write_dispatcher(const ir::Kernel& pipeline);
// For a kernel with no variant.
void refuse_every_launch(KernelManifest& manifest);

}  // namespace tile
