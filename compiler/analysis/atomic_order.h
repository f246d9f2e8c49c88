// Finds where a kernel's result may depend on the order in which its atomics happen.
//
//   atomic_add(counts[bin], 1);            integers add up the same in any order
//   atomic_add(sums[tid()], v);            no two threads meet in an element
//   atomic_add(sums[bin], v);              a float sum is rounded at each step, so the order counts
//   y[atomic_add(count[], 1)] = v;         the old value tells the order
//
// What cannot be proved counts as dependent.
#pragma once

#include <set>

#include "compiler/ir/ir.h"

namespace tile {

struct OrderDependence {
  Span span;
  std::string reason;
};

// The library's kernels wait for each other's integer sums, which gives one result by an argument
// that no analysis here can make. In those, only a float that is passed that way counts.
enum class Author : uint8_t { User, Library };

// Ends the name of a kernel that gradient/fix_order.h has made.
constexpr std::string_view kFixedOrder = ".ordered";

// The kernel is as the checker or the derivation of an adjoint left it, and is no pipeline.
std::optional<OrderDependence> find_order_dependence(const ir::Kernel& kernel, Author author);

// All the buffers in which a normalized kernel has such atomics.
std::set<int> order_dependent_buffers(const ir::Kernel& kernel);

}  // namespace tile
