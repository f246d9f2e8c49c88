// Brings a kernel into the form that the derivation and the proofs about its accesses expect.
#pragma once

#include "compiler/gradient/writer.h"

namespace tile::gradient {

// Makes equal values one, and moves integer arithmetic out of the regions that it does not depend
// on.
void tidy(Kernel& kernel);

// Tidies it, and makes every `for` count from 0 by 1. Its index and each integer that it steps,
// such as a moved window's origin, are computed from that count, so any trip can be run by itself.
void normalize(Kernel& kernel);

// How many trips each loop makes: an operand, or one of its results if it can stop early.
using TripCounts = std::unordered_map<const Op*, Value*>;
TripCounts count_trips(Kernel& kernel);

}  // namespace tile::gradient
