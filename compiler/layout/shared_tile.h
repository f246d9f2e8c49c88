// How a matrix lies in shared memory for the tensor cores and TMA.
//
// A bf16 tile of 64 rows and 128 columns has rows of 256 bytes. It is cut into two panels, each of
// 64 rows of 128 bytes, one after the other. Within a panel, piece p (of 16 bytes) of row r lies at
// piece p ^ (r % 8), so that eight rows of one column fall in different banks. Panels of 64 or 32
// bytes do the same with fewer bits. A vector is a column of any length, and is not swizzled.
#pragma once

#include <cstdint>
#include <numeric>

namespace tile {

struct SharedTile {
  static constexpr int kPieceBytes = 16;
  static constexpr int kNarrowestPanel = 32;
  static constexpr int kWidestPanel = 128;
  static constexpr int kRowsOfPattern = 8;
  static constexpr int kAlignment = kRowsOfPattern * kWidestPanel;

  int64_t rows = 0;       // A multiple of kRowsOfPattern.
  int64_t row_bytes = 0;  // A multiple of kNarrowestPanel.

  int64_t panel_width() const { return std::gcd(row_bytes, kWidestPanel); }
  int64_t panel_bytes() const { return rows * panel_width(); }
  int64_t panels() const { return row_bytes / panel_width(); }
  int64_t bytes() const { return rows * row_bytes; }

  // The swizzle takes such an offset o to o ^ ((o >> 3) & swizzle_mask()).
  int64_t unswizzled(int64_t row, int64_t byte) const {
    return byte / panel_width() * panel_bytes() + row * panel_width() + byte % panel_width();
  }
  int64_t swizzle_mask() const {
    return panel_width() < kPieceBytes ? 0 : panel_width() - kPieceBytes;
  }
};

}  // namespace tile
