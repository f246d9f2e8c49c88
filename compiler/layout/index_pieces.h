// The pieces that a shared-memory exchange cuts its indices into, and their strides.
// shared_plan.h has an example.
#pragma once

#include <cstdint>
#include <vector>

#include "compiler/layout/transfer.h"

namespace tile {

// A mixed-radix digit of an index, as each side computes it. Where the two layouts' digits do not
// line up, as 7 x 32 and 32 x 7, one piece spans several of them.
struct IndexPiece {
  Index source;
  Index target;
  int64_t low = 0;  // Only values from `low` to `low + extent - 1` are both sent and wanted.
  int64_t extent = 0;
  int64_t window = 0;  // How many of them one round takes.
};

std::vector<IndexPiece> cut_into_pieces(const Transfer& transfer);

struct Arrangement {
  std::vector<int64_t> strides;  // For each piece, in elements.
  int64_t elements = 0;
};

// The strides that take the fewest wavefronts and instructions.
Arrangement arrange(const std::vector<IndexPiece>& pieces, const Transfer& transfer);

}  // namespace tile
