// Turns changes of State under run-time control flow into the results of Ifs and loops.
#pragma once

#include <functional>

#include "compiler/check/evaluate/scope.h"
#include "compiler/check/values/emitter.h"

namespace tile::check {

using Action = std::function<void()>;

// Runs each action in a region of a new If, from the same state, and merges what they leave.
void branch(Emitter& out, State& state, const Number& condition, const Action& then,
            const Action& otherwise);

// Runs the action where no early exit has been taken.
void unless_skipping(Emitter& out, State& state, const Action& action);

// Writes a For, or with no bounds a Loop, which carries the variables that `iteration` may assign.
// `iteration` gets a For's index.
void run_time_loop(Emitter& out, State& state, const Numbers& bounds,
                   const std::vector<size_t>& assigned,
                   const std::function<void(ir::Value* index)>& iteration);

// The flow after a loop, which only a `return` outlives.
Flow after_loop(const Flow& before, const Flow& inside);

}  // namespace tile::check
