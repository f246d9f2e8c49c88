// Induction variables: the integers that a loop steps.
#pragma once

#include "compiler/ir/nesting.h"

namespace tile {

// A `for`'s index, or an integer to which each iteration adds the same, as to a moved window's
// origin: start + iteration * step.
struct Induction {
  const ir::Op* loop;
  ir::Value* start;
  ir::Value* step;  // Null if it never changes.
  bool subtracts = false;
};
std::optional<Induction> induction_of(const ir::Nesting& nesting, const ir::Value* argument);

// How much the value grows from one iteration of the loop to the next, if that is a constant.
std::optional<int64_t> change_per_iteration(const ir::Nesting& nesting, const ir::Value* value,
                                            const ir::Op& loop);

}  // namespace tile
