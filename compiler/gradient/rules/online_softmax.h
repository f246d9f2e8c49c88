// A loop that keeps a running maximum, and rescales its sums whenever that rises, gives the sums
// that it would give if it had known the final maximum from the start.
//
//   higher = maximum(peak, max(s))                    for each tile:
//   total = total * exp(peak - higher)                  total += sum(exp(s - final peak))
//           + sum(exp(s - higher))
//
// The second loop has no state but its sums, so its adjoint takes each tile by itself. For
// attention that is FlashAttention's backward pass. responses.h proves that the two are equal.
#pragma once

#include <unordered_set>

#include "compiler/ir/builder.h"

namespace tile::gradient {

// The results of products, exponentials and masks of -inf that the sweep need not mask: see
// masking.h.
using Unmasked = std::unordered_set<const ir::Value*>;

// Gives each such loop's sums their gradients through the second loop. Their values are still the
// first one's. The kernel is normalized.
Unmasked settle_running_maxima(ir::Kernel& kernel);

// As `pull_back`, for an op whose result is Unmasked, and with one product for all of its scales.
// Null if the operand needs its mask after all.
ir::Value* pull_back_in_softmax(const ir::Builder& out, ScalarOp op, const ir::Values& operands,
                                size_t operand, ir::Value* g);

}  // namespace tile::gradient
