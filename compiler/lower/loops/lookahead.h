// Prefetches the windows that a product will read the next time that it runs, while it computes.
// Otherwise the core would wait for memory as it packs them.
//
// Each window is taken to move as far again as it just has. A wrong guess costs only time.
#pragma once

#include <llvm/ADT/SmallPtrSet.h>

#include "compiler/lower/emitter.h"

namespace tile::lower {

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
