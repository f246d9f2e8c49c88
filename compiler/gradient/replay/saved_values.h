// The values that a forward launch writes to tapes, so that the adjoint reads them and need not
// compute them again.
//
//   h = a * h + x    becomes    store(tape[t], h); h = a * detach(load(tape[t]), h) + x
//
// That `detach` has the value of its first operand, and gives its gradient to the second. The sweep
// is the same with it or without: a replay that nothing needs any longer is removed as dead code.
#pragma once

#include <optional>
#include <set>

#include "compiler/gradient/derive.h"
#include "compiler/gradient/rules/online_softmax.h"

namespace tile::gradient {

struct SavingPolicy {
  // What loops carry from one iteration to the next, and what they read and later overwrite.
  bool saves = false;
  // A forward launch that runs anyway also saves the results of long loops and large reductions.
  bool trains = false;
  // If given, only these of the values, by Prepared::numbers.
  std::optional<std::set<int>> only = std::nullopt;
};

// A kernel that is ready for the sweep. Its tapes are inputs, after its own parameters.
struct Prepared {
  Kernel kernel;
  Unmasked unmasked;
  std::vector<SavedValue> saved;
  std::vector<int> numbers;  // Theirs, among all that the policy could save.
  std::set<int> gainful;     // The others only spare the adjoint a walk through the tapes.
  Kernel writer;  // With the same parameters, if any value is saved: it runs forwards, and saves.
};

Prepared prepare(const Kernel& primal, const Wanted& wanted, const SavingPolicy& policy = {});
Kernel derive_prepared(Kernel kernel, const Unmasked& unmasked, const Wanted& wanted,
                       const AdjointSettings& settings);

}  // namespace tile::gradient
