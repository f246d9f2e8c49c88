// Cuts a pipeline's adjoint between its forward run and its reversal. The scratch tensors that the
// first writes and the second reads become parameters of both.
#pragma once

#include "compiler/gradient/derive.h"

namespace tile::gradient {

struct TwoRuns {
  Kernel adjoint;
  size_t forward_ops;       // So many of its outermost ops come before the reversal.
  std::set<int> gradients;  // The buffers that hold gradients.
  std::set<int> tapes;      // Those with a slot for each iteration.
  // By a written parameter's buffer: the scratch tensor that the forward run writes in its place.
  std::map<int, int> stand_ins;
};

// The reversal writes none of the forward run's tensors. Nothing if the size of one that it reads
// depends on a branch or a loop.
std::optional<Halves> cut_in_halves(const Kernel& primal, const TwoRuns& runs,
                                    Halves::Purpose purpose);

}  // namespace tile::gradient
