// Writes one loop over the chunks of a row, for loop_rows.h.
#pragma once

#include "compiler/transform/row_chunk.h"

namespace tile {

// The ops are in their order, with every row that they use. Either the last one reduces the row,
// and this gives its results, or some write to memory. `direction` is -1 to start at the row's end.
ir::Values write_row_loop(const std::vector<const ir::Op*>& ops, const Rows& rows, int direction,
                          bool differentiated, const ir::Builder& out);

}  // namespace tile
