#pragma once

#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

#include <utility>

#include "runtime/support/user_error.h"
#include "tools/tensor/tensor_source.h"

namespace tile {

// Any bytes give a UserError, or a tensor that can be converted and printed.
template <class Open>
void read_tensor_file(std::string_view bytes, const Open& open) {
  static const int file = memfd_create("tensor", 0);
  if (ftruncate(file, 0) != 0 ||
      std::cmp_not_equal(pwrite(file, bytes.data(), bytes.size(), 0), bytes.size())) {
    std::abort();
  }
  try {
    const TensorSource source = open(fmt::format("/proc/self/fd/{}", file));
    for (const ScalarType type : {source.type, ScalarType::F64, ScalarType::BF16, ScalarType::I8}) {
      Converter converter(type);
      format_tensor("x", source.read(converter));
    }
  } catch (const UserError&) {
    return;
  }
}

}  // namespace tile
