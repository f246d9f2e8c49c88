// A pipeline's variables that change their tensors under run-time control flow.
//
//   var (a, b) = (x, y);
//   for _ in 0..steps { launch step(a, b); (a, b) = (b, a); }
//
// A launch in the IR names its tensors. So the ways in which the variables can hold them, here
// (x, y) and (y, x), are numbered, and only that number changes at run time. A statement that uses
// the variables is written once for each such arrangement, under a test of the number.
#pragma once

#include "compiler/check/evaluate/joins.h"

namespace tile::check {

// Runs the action with the variables of each arrangement in turn, and merges what it leaves.
void for_each_arrangement(Emitter& out, State& state, const Action& action);

// The variables that need arrangements where the two states join, which come from those regions.
// None if ordinary results can merge them.
std::vector<size_t> swapped_variables(const Emitter& out, const State& a, const State& b,
                                      std::span<const ir::Region> regions);

// Numbers the arrangements of some variables that meet at a join.
class Arrangements {
 public:
  explicit Arrangements(std::vector<size_t> variables = {})
      : swaps_{.variables = std::move(variables)} {}

  const std::vector<size_t>& variables() const { return swaps_.variables; }
  size_t size() const { return swaps_.arrangements.size(); }

  // Adds those that the state may be in, and gives the number of the one that it is in.
  Number add(Emitter& out, const State& state);
  // Throws if a variable holds a view that will be gone when the regions end.
  void check_made_outside(const Emitter& out, const State& state,
                          std::span<const ir::Region> regions) const;
  // Puts the state in the arrangement of that number.
  void give_to(State& state, const Number& which) const;

 private:
  Number number_of(const Emitter& out, const std::vector<Value>& arrangement);

  Swaps swaps_;
};

}  // namespace tile::check
