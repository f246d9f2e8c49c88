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
    bool needs_zeros = false;  // The kernel may leave some of it unwritten.
  };

  const Specialization* code = nullptr;
  const Device* device = nullptr;
  const LoadedModule* module = nullptr;
  std::vector<std::pair<size_t, Scalar>> scalars;  // By parameter, in their own types.
  std::vector<int64_t> sizes;
  std::vector<Output> outputs;
  uint64_t workspace_bytes = 0;
  std::string_view why_results_vary;
  bool has_reports = false;
  bool is_disjoint = false;
};

// In bytes.
std::vector<int64_t> row_major_strides(ScalarType type, std::span<const int64_t> shape);

// With the remembered choice if that can run, and otherwise with the defaults. It throws an
// OverlapError for tensors that the kernel cannot take as they lie.
std::shared_ptr<const Preparation> prepare(JitKernel& kernel, const Request& request);

// With that choice, and with nothing kept for later calls.
Preparation prepare_choice(JitKernel& kernel, const Request& request, const Choice& choice);

// Aligned, and apart from all else, as an allocator's will be.
uint64_t imaginary_address(size_t parameter);

}  // namespace tile::python
