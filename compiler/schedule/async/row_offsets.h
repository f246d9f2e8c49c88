// cp.async can copy any window whose last axis is contiguous, if it knows where each row starts.
//
//   load(k[pages, 0 +: 16, :])     row 16 * i + j is at pages[i] * page_stride + j * row_stride
#pragma once

#include "compiler/ir/nesting.h"
#include "compiler/ir/scheduled.h"

namespace tile {

// Gives a tile of i64 [rows, 1] in that layout, with -1 for a row that is outside. It is computed
// outside the loops that it does not depend on. A producer computes it with no exchange, and gets
// null if it cannot.
ir::Value* add_row_offsets(ir::Kernel& kernel, const ir::Nesting& nesting, const ir::Op& load,
                           const Layout& layout, bool in_producer);

}  // namespace tile
