// All that a launch needs but its arrays' addresses. A call like a recent one finds it ready.
#pragma once

#include "python/native/jit_kernel.h"

namespace tile::python {

struct Preparation {
  // An `out` tensor to allocate, row-major.
  struct Output {
    TensorArgument at(uint64_t address) const { return {type, address, shape, strides}; }

    size_t parameter;
    ScalarType type;
    std::vector<int64_t> shape;
    std::vector<int64_t> strides;
  };

  const Device* device = nullptr;
  const LoadedModule* module = nullptr;
  std::vector<std::pair<size_t, Scalar>> scalars;  // By parameter, in their own types.
  std::vector<int64_t> sizes;
  std::vector<Output> outputs;
  uint64_t workspace_bytes = 0;
  bool has_reports = false;
  bool is_disjoint = false;
};

// With the remembered choice if that can run, and otherwise with the defaults.
std::shared_ptr<const Preparation> prepare(JitKernel& kernel, const Request& request);

}  // namespace tile::python
