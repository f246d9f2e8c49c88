// Prefetches the windows that will be loaded next, where the hardware cannot tell: their rows are
// short runs that lie far apart. A wrong guess costs only time.
#pragma once

#include <llvm/ADT/SmallPtrSet.h>

#include "compiler/lower/emitter.h"

namespace tile::lower {

// If a block sweeps along rows of its own, this prefetches the same columns of the next block's.
void prefetch_next_rows(Emitter& emitter, const ir::Op& load);

// Prefetches a product's next factors while it computes. Each is taken to move as far again as it
// just has.
class Lookahead {
 public:
  // The work is spread over that many steps.
  Lookahead(Emitter& emitter, const ir::Op& product, int64_t steps);

  void prefetch(llvm::Value* step) const;

 private:
  struct Window {
    llvm::Value* start;
    llvm::Value* row_stride;
    int64_t rows;
    int64_t lines_of_row;
    int64_t lines_of_step;
  };

  void follow(const ir::Value* tile);
  void add(const ir::Value* loaded);

  Emitter& emitter_;
  Builder& builder_;
  int64_t steps_;
  llvm::SmallPtrSet<const ir::Value*, 8> seen_;
  std::vector<Window> windows_;
};

}  // namespace tile::lower
