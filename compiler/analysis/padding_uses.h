// What becomes of a reduction's result, where that can undo what padding has done to it.
#pragma once

#include "compiler/analysis/overhang.h"

namespace tile {

class ResultUses {
 public:
  ResultUses(const ir::Kernel& kernel, const ir::Nesting& nesting);

  // Whether a minimum or a maximum goes only into others, beside values that beat the constant. A
  // running maximum that starts from 0 is the same whether or not its terms include a 0.
  bool is_beaten_later(const ir::Value* result, ScalarOp op, Scalar constant) const;

  // The stores beside the reduction that its result goes to, element by element. None if it goes
  // anywhere else. `groups` is an axis of the result to follow, or -1.
  std::vector<Exposure::Store> stores_of(const ir::Op& reduction, int groups) const;

 private:
  bool find_stores(const ir::Value* value, int groups, const ir::Op* owner, int& budget,
                   std::vector<Exposure::Store>& stores) const;

  const ir::Nesting& nesting_;
  std::unordered_map<const ir::Value*, std::vector<const ir::Op*>> users_;
};

}  // namespace tile
