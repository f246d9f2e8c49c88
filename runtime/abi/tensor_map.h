#pragma once

#include <array>
#include <cstdint>

namespace tile {

// A tensor as TMA sees it, and the box that one copy moves. Axis 0 is contiguous, and
// the box's rows, of 32, 64 or 128 bytes, are swizzled in shared memory.
struct TensorMap {
  static constexpr int kMostAxes = 5;
  static constexpr int kLongestBox = 256;
  static constexpr int64_t kStrideLimit = int64_t{1} << 40;

  uint64_t address = 0;
  uint32_t element_bytes = 0;
  uint32_t rank = 0;
  std::array<uint64_t, kMostAxes> extents{};  // At least 1.
  std::array<uint64_t, kMostAxes> strides{};  // In bytes.
  std::array<uint32_t, kMostAxes> box{};
};

}  // namespace tile
