// What a kernel is compiled for.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "compiler/arch/arch.h"
#include "compiler/layout/rounding.h"

namespace tile {

struct Target {
  bool cpu = false;
  // Whose lowering to use. Null, only on the CPU, for the one that suits a CPU.
  const Arch* arch = nullptr;
  bool check = false;
  // A part of a GPU may have room only for smaller clusters than its architecture allows.
  int cluster_limit = INT32_MAX;

  int max_cluster() const { return std::min(arch->max_cluster, cluster_limit); }
};

constexpr int kWidestAccess = 16;  // Bytes.

// A kernel without `blocks` is cut into blocks of this many points: on a GPU consecutive ones, one
// for each thread, and on a CPU a run along the last axis, for one loop.
constexpr int kPointsPerGpuBlock = 256;
constexpr int kPointsPerCpuBlock = 8192;

// Facts about the arguments that one variant of a kernel relies on. The host program tests them, so
// wrong assumptions cost a refused launch and never a wrong answer. Alignments and multiples are
// powers of two, up to kWidestAccess.
struct Assumptions {
  struct Tensor {
    int alignment = 1;   // Of the address; the element's own is always required.
    int unit_axis = -1;  // An axis whose stride is one element, or whose extent is 1.
    // Each axis's stride in bytes, modulo kWidestAccess; empty if nothing is known.
    std::vector<int> stride_remainders;
    bool forward = false;  // Each axis longer than 1 has a stride that the copy engine takes.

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
