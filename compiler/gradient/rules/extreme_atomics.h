// `atomic_max` and `atomic_min` on floats. Which value wins shows only when the launch has ended,
// so the kernel becomes a pipeline with the same results, whose launches all have derivatives:
//
//   peak = a copy of y;  atomic_max(peak[i], v)
//   atomic_add(sum[i], where(v == peak[i], v, 0));  atomic_add(count[i], v == peak[i])
//   y = peak, with the gradient of sum / count, where y's first value counts too if it is the peak
//
// So a tie is shared equally. Two launches may round v differently, and then nothing would equal
// the peak. Unless that is ruled out, the first hands v to the second on a tape.
#pragma once

#include "compiler/gradient/flow.h"

namespace tile::gradient {

constexpr const char* kExtremeAdvice =
    "`atomic_min` and `atomic_max` are derived on a parameter that nothing else in the kernel "
    "touches, if no atomic's result is used";

bool has_extreme_atomics(const Kernel& kernel);
// Nothing unless a tensor among `needed` is touched by such atomics alone.
std::optional<Kernel> share_extremes(const Kernel& primal, const Flow::Nodes& needed);

}  // namespace tile::gradient
