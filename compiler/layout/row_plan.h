// Lays a tile's rows out in shared memory, for a gather or scatter along one axis.
//
// Positions along the axis are known only at run time, so unlike an exchange's buffer this one is
// row-major: an element is at its row's start plus position * stride. Where each warp has the same
// rows on both sides, it keeps only those, in a part of its own, and waits for no other warp.
#pragma once

#include <cstdint>
#include <vector>

#include "compiler/layout/shared_access.h"

namespace tile {

// Addresses, in elements, for each item of one layout.
struct RowSide {
  Index row_start;
  Index own_place;
  std::vector<Bound> bounds;  // Outside them the item is excess.
  ThreadSum copy;             // Zero in the threads that write.

  // To or from each item's own place.
  std::vector<SharedAccess> stores(int element_bytes) const;
  std::vector<SharedAccess> loads(int element_bytes) const;
};

struct RowPlan {
  bool within_warp = false;
  int64_t elements = 0;  // For each warp, if within_warp. A multiple of 16.
  int64_t stride = 1;
  RowSide source;
  RowSide target;
};

// The shapes differ at most along `axis`, where the buffer has the source's extent.
RowPlan plan_rows(const Layout& from, const Shape& from_shape, const Layout& to,
                  const Shape& to_shape, int axis, int element_bytes, int block_threads);

}  // namespace tile
