// Writes some atomic adds again in another kernel, whose blocks own their elements: the loops over
// the indices that are summed, the conditions, and all that the added values need.
//
// A value is copied when it is first needed, to the outermost place that has its operands. So what
// an owner's loop loaded in each iteration is now loaded once, before the loops.
#pragma once

#include "compiler/analysis/ownership.h"
#include "compiler/ir/builder.h"

namespace tile {

// The load, with a fill of zero, that gives one of a product's factors; and its axis that the
// product's `side` has.
std::optional<std::pair<ir::Op*, size_t>> load_of_factor(const ir::Op& product, int side);

class NestWriter {
 public:
  // `places` has each owner's value, where `out` adds to the end of a region.
  NestWriter(const Ownership& source, const std::vector<OwnerAxis>& owners, ir::Values places,
             const ir::Builder& out);

  // One that depends on no summed index.
  ir::Value* value(const ir::Value* old) { return get(old).value; }
  ir::Values address_of(const ir::Op& add);
  // They are in one region, and have these owners. Call it once. It gives their copies. The
  // guests are adds of that region too, which keep their addresses.
  std::vector<const ir::Op*> write(const std::vector<const ir::Op*>& adds,
                                   const std::vector<const ir::Op*>& guests);

 private:
  // Level 0 is outside the loops.
  struct Placed {
    ir::Value* value;
    size_t level;
  };
  // Ops are added before the next level's loop.
  struct Level {
    ir::Region* region;
    ir::Position end;
  };

  ir::Builder at(size_t level) const;
  size_t innermost() const { return levels_.size() - 1; }
  const OwnerAxis* owner_of(const ir::Value* index) const;
  Placed get(const ir::Value* old);
  Placed copy(const ir::Value* old);
  Placed open_loop(const ir::Value* index);
  Placed undo_shift(const OwnerAxis& owner);
  void guard(const ir::Value* condition, bool holds);
  void guard(Placed condition);
  void copy_products(const std::vector<const ir::Op*>& adds);
  bool is_zero_out_of_range(const OwnerAxis& owner) const;
  void guard_range(const OwnerAxis& owner);
  ir::Value* within_old_windows(const OwnerAxis& owner, const ir::Op& add, ir::Value* added);

  const Ownership& source_;
  const std::vector<OwnerAxis>& owners_;
  ir::Values places_;
  ir::Builder out_;
  const ir::Op* add_ = nullptr;
  std::vector<Level> levels_;
  ir::ValueMap copies_;
  std::unordered_map<const ir::Value*, size_t> level_of_;
  // For each old region: the level from which on its conditions hold.
  std::unordered_map<const ir::Region*, size_t> entered_;
  size_t guarded_ = 0;
};

}  // namespace tile
