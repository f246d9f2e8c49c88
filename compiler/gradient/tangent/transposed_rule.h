// The rule of a `grad` clause maps its results' gradients to its arguments'. If that map is linear,
// its transpose maps the arguments' tangents to the results', and the two modes agree:
//
//   fn back(x, w, g) { return (g * w, where(x > 0, g, 0)); }    t = t_x * w + where(x > 0, t_w, 0)
//
// The function's body would not do: a rule is often there because the body has another derivative.
#pragma once

#include "compiler/ir/builder.h"

namespace tile::gradient {

using namespace ir;

// `call` is a Detach with a rule, and `tangents` has a wide one for each of its inputs. Gives a
// wide one for each result. Null stands for zero in both. Throws CompileError.
Values transposed_rule(Builder& out, const Op& call, const Values& tangents);

}  // namespace tile::gradient
