#pragma once

#include "compiler/driver/compilation.h"

namespace tile {

struct ObjectFile {
  std::string object;
  std::string header;
};

// Adds CPU code to `gpu`, which was generated from the same kernels. The functions are named after
// `name`, which may be any text.
ObjectFile make_object_file(Compilation& compilation, std::span<const KernelRequest> kernels,
                            const Generated& gpu, std::string_view name, bool check);

}  // namespace tile
