// What masks do to padding.
//
//   where(arange(8) < M, load(x[0 +: 8]), -inf)
//
// has two cases: -inf where the test fails, and the load's 0 where it holds. The second is an error
// only in a launch that has a padded element for which the test does hold. A test that the host
// cannot work out, such as one of loaded data, is taken to be right.
#pragma once

#include "compiler/analysis/padding_cases.h"

namespace tile {

// The result of a Compute along one axis.
Track compute_track(const PaddingContext& context, const ir::Op& op, int axis,
                    std::vector<Lane> operands);

// Where a mask gives real elements the same value as the padding, or a better one, the padding
// cannot change a minimum or a maximum. This adds that the mask leaves the real elements alone.
void unless_real_elements_tie(Case& padded, ScalarOp op, const Track& operand);

}  // namespace tile
