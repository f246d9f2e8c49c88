// Copies of what the launches in a pipeline's loops read, one for each iteration.
#pragma once

#include "compiler/analysis/host_bounds.h"
#include "compiler/gradient/pipelines/pipeline_uses.h"

namespace tile::gradient {

class LaunchTapes {
 public:
  // The tapes are scratch tensors of the adjoint.
  LaunchTapes(const Nesting& primal, Kernel& adjoint) : nesting_(primal), adjoint_(adjoint) {}

  // Whether the host can tell before any launch how often each one runs.
  static bool can_count_iterations(const Kernel& primal, const Nesting& nesting);

  // The copy of one argument, in the iteration that `now` describes.
  LaunchOperand slot(const PipelineBuilder& host, const ValueMap& now,
                     const PipelineUses::Use& use);
  bool holds(int buffer) const;

 private:
  struct Tape {
    int buffer;
    Values counts;  // Of the loops around the launch, innermost first.
  };

  Tape declare(const PipelineUses::Use& use) const;

  const Nesting& nesting_;
  Kernel& adjoint_;
  std::map<std::pair<const Op*, int>, Tape> tapes_;
};

}  // namespace tile::gradient
