#pragma once

#include <string_view>

#include "tools/tensor/tensor_source.h"

namespace tile {

// A number, `true`, nested lists such as `[[1, 2], [3, 4]]`, or a generator such as `randn(8, 8)`.
// Random values depend only on `seed` and each element's place. Throws a UserError.
TensorSource parse_typed_value(std::string_view text, uint64_t seed);

}  // namespace tile
