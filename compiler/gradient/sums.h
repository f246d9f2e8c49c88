// Makes the sweep's atomic adds fewer.
#pragma once

#include <set>

#include "compiler/analysis/footprints.h"

namespace tile::gradient {

using namespace ir;

// What a loop may hold of sums, in elements.
constexpr int64_t kMaxHeld = 16 * 1024;

bool is_atomic(const Op& op, AtomicOp kind);
int64_t size_of(const Op& access);
// The gradients that are only added to, so that the order does not matter.
std::set<int> sums_of(const Kernel& kernel);

// Adds up in registers what a loop, or one statement after another, adds to the same elements.
void gather_sums(Kernel& kernel);

}  // namespace tile::gradient
