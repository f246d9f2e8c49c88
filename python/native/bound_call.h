#pragma once

#include "python/native/jit_kernel.h"

namespace tile::python {

// A request as the runtime takes it: its scalars have their types, and its sizes their places.
struct BoundCall {
  BoundCall(JitKernel& kernel, const Request& request, const Choice& choice);

  LaunchArguments arguments() const { return {values, sizes}; }

  Specialization& code;
  std::vector<LaunchArgument> values;
  std::vector<int64_t> sizes;
};

}  // namespace tile::python
