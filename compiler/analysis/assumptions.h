// What the compiler may take for granted about a launch.
#pragma once

#include <vector>

#include "compiler/arch/target.h"

namespace tile {

// Facts about the arguments that one variant of a kernel relies on. The host program tests them, so
// wrong assumptions cost a refused launch and never a wrong answer. Alignments and multiples are
// powers of two, up to kWidestAccess.
struct Assumptions {
  struct Tensor {
    int alignment = 1;   // Of the address; the element's own is always required.
    int unit_axis = -1;  // An axis whose stride is one element, or whose extent is 1.
    // Each axis's stride in bytes, modulo kWidestAccess; empty if nothing is known.
    std::vector<int> stride_remainders;
    bool forward = false;  // Each axis longer than 1 has a stride that TMA takes.

    bool operator==(const Tensor&) const = default;
  };
  std::vector<Tensor> parameters;   // By parameter, scalars included; empty if nothing is known.
  std::vector<int> size_multiples;  // By run-time size; empty if nothing is known.
  bool disjoint = false;            // See Step::Kind::Disjoint.

  bool operator==(const Assumptions&) const = default;
};

// Which variants to compile.
struct Variants {
  std::vector<Assumptions> own;         // A launch takes the first that holds. A pipeline has none.
  std::vector<Variants> launched = {};  // Of each kernel that a pipeline launches.

  bool operator==(const Variants&) const = default;
};

}  // namespace tile
