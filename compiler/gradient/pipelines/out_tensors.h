// A pipeline's adjoint is given its `out` tensors as the forward launch left them. What they held
// before that is lost, and the tickets in them are ones that no second run would draw.
#pragma once

#include <set>

#include "compiler/ir/builder.h"

namespace tile::gradient {

using namespace ir;

// A launch that may read an element of the tensor before it is written; null if there is none.
// Where that depends on the sizes, this gives a launched kernel a `require`.
const Op* early_read(Kernel& pipeline, int buffer);

// Makes each `out` tensor that an inner pipeline reads a `mut` one: what it held before may count.
void expose_reads_of_outputs(Kernel& pipeline);

// Makes the launches leave those tensors alone, so that later ones read what is there already.
void keep_tickets(Kernel& pipeline, const std::set<int>& ticketed);

}  // namespace tile::gradient
