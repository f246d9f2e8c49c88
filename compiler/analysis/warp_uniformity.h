// Which varying scalars are still the same in all lanes of a warp.
//
//   if thread_index() / 32 == 1 { ... }     if thread_index() < 64 { ... }     while ballot(p) != 0
//   { ... }
//
// No warp parts ways on these, so a lane operation may stand inside them.
#pragma once

#include <unordered_set>

#include "compiler/ir/ir.h"

namespace tile {

class WarpUniformity {
 public:
  // It needs the levels of analyze_uniformity, and the kernel's thread count.
  explicit WarpUniformity(const ir::Kernel& kernel);

  bool differs_by_lane(const ir::Value* value) const { return differing_.contains(value); }
  // What makes lanes take different paths through an If or a loop, or null.
  const ir::Value* divergence_of(const ir::Op& op) const;

 private:
  void visit(const ir::Region& region, bool in_varying_statement);
  void mark(const ir::Value* value, bool differs);
  bool result_differs(const ir::Op& op, bool in_varying_statement) const;
  bool drops_lane(const ir::Op& op) const;
  std::optional<int64_t> lane_factor(const ir::Value* value, int64_t remainder = 0) const;

  const ir::Kernel& kernel_;
  std::unordered_set<const ir::Value*> differing_;
};

}  // namespace tile
