// A kernel as a custom call of XLA, through its foreign function interface.
//
//   operands   the tensors that the kernel reads; then, if they vary, its scalars' bytes
//   results    its `out` tensors, a workspace, and room for its report
//   attribute  `site`, a name for all else that the call was given
//
// Python stages a site before XLA runs it. The handler then finds the launch prepared, and takes
// the GIL only to print, or to prepare it again for another GPU, alignment or scalar.
#pragma once

#include "python/native/arguments.h"

namespace tile::python {

// What Python needs to write the custom call.
struct StagedCall {
  std::string site;
  std::vector<std::pair<std::string_view, std::vector<int64_t>>> outputs;  // Types and shapes.
  uint64_t workspace_bytes = 0;
  uint64_t report_bytes = 0;
  bool has_reports = false;
  nb::bytes scalars;
};

// The arrays are outlines. Calls with equal labels may differ only in scalars that come as an
// operand.
StagedCall stage_for_xla(JitKernel& kernel, Arguments& outline, const std::string& label);

// Ends the launches that XLA's threads are running on the CPU.
void interrupt_xla();

// Capsules, by XLA's name for each platform.
nb::dict xla_handlers();

}  // namespace tile::python
