// Makes atomics give the same result in any order, so that blocks can stay parallel. Each way needs
// a first launch, which leaves what it finds in a counterpart: a tensor of the same shape that
// starts as zero.
//
// Float adds commute if they are exact. The first launch finds each element's largest exponent.
// Every term is then rounded to 26 bits below that, and added in f64, which has room for 2^26 such
// terms. What the rounding drops of an f64 is added in the same way, to a second part.
//
// Exchanges with zero, which take the gradients of stores, give an element to whoever comes first.
// The first launch names an owner for each element, and all others then find zero there.
//
// The kernel is normalized, and its tensors do not overlap.
#pragma once

#include "compiler/ir/ir.h"

namespace tile {

// Whether each access to the parameter's buffer can be made to a counterpart too.
bool can_have_counterparts(const ir::Kernel& kernel, int buffer);
// Adds a parameter, and gives its buffer.
int declare_counterpart(ir::Kernel& kernel, int buffer, std::string_view role, ScalarType type,
                        Permission permission);

// All of the buffer's accesses are float adds whose results are unused. `largest` holds i32s.
void find_largest_terms(ir::Kernel& first, int summed, int largest);
void round_terms(ir::Kernel& kernel, int summed, int largest, const std::vector<int>& parts);

bool is_only_emptied(const ir::Kernel& kernel, int buffer);
// Otherwise the owners are blocks, and a block's own exchanges still need an order.
bool are_owners_threads(const ir::Kernel& kernel, int emptied);
// Whether its floats get the same bits as in any kernel that it is a part of. The launch that names
// the owners must go to exactly the elements that the second one does.
bool rounds_in_one_way(const ir::Kernel& first);
// `owners` holds i64s.
void find_owners(ir::Kernel& first, int emptied, int owners);
void leave_to_owners(ir::Kernel& kernel, int emptied, int owners);

}  // namespace tile
