#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>

#include "runtime/abi/scalar.h"

namespace tile {

// "f32[2, 3]"
std::string format_array_type(ScalarType type, std::span<const int64_t> shape);

// Brackets nested as NumPy nests them, around `element(row-major number)`. A summary keeps the
// first and last three of each long axis.
std::string format_array(std::span<const int64_t> shape,
                         const std::function<Scalar(int64_t)>& element, bool summary = false);

}  // namespace tile
