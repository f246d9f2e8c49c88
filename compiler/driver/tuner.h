// Chooses among a kernel's `tune(...)` candidates and `auto` sizes. The caller, who has the
// arguments, runs them.
#pragma once

#include "compiler/driver/compilation.h"
#include "compiler/driver/tuning_store.h"
#include "runtime/support/user_error.h"

namespace tile {

inline constexpr size_t kMaxCombinations = 1024;

struct TuningResult {
  struct Skipped {
    Remark obstacle;  // Of the first of them.
    Choice first;
    int count = 0;
  };

  std::optional<Choice> winner;
  double seconds = 0;
  int timed = 0;
  std::vector<Skipped> skipped;  // By the place in the source that stopped them.
};

class Tuner {
 public:
  // Compiles the kernel for these bindings and checks its arguments, but runs nothing. A UserError
  // means that the device or the arguments do not suit this choice.
  using Prepare = std::function<void(Compilation&, const Bindings&)>;

  struct Trials {
    Prepare prepare;
    std::function<double()> time;  // The seconds that the kernel last prepared takes.
    std::function<void(size_t done, size_t total)> progress = [](size_t, size_t) {};
    std::vector<Choice> auto_sizes = {{}};  // Each is tried with every combination of the rest.
  };

  // The compilation must outlive this object. `device` is a Device's identity, and `integers` are
  // as for fixed_values.
  Tuner(const Compilation& compilation, const std::string& kernel, Bindings bindings,
        const std::map<std::string, int64_t>& integers, std::string device);

  bool has_choices() const { return !tunables_.empty() || has_auto_sizes(); }
  bool has_auto_sizes() const { return !auto_sizes_.empty(); }
  Bindings bindings_for(Choice choice) const;
  // "BM=128, hint.stages=3"
  std::string describe(const Choice& choice) const;
  WrittenChoice written(const Choice& choice) const;

  // What keeps the choice from running: a `require`, a limit or its arguments. Any other mistake is
  // the program's, and is reported and thrown as usual.
  std::optional<Remark> try_to_prepare(const Choice& choice, const Prepare& prepare,
                                       bool show_warnings) const;
  // Times every combination that can run; the earliest wins a tie. A mistake in one ends it.
  TuningResult search(const Trials& trials) const;

  std::optional<Choice> recall(const TuningStore& store) const;
  void remember(const TuningStore& store, const Choice& choice) const;

 private:
  std::vector<Choice> combinations(std::vector<Choice> auto_sizes) const;
  void try_combination(const Choice& choice, const Trials& trials, TuningResult& result) const;

  const Compilation& compilation_;
  Bindings bindings_;
  std::vector<Tunable> tunables_;
  std::vector<std::string> auto_sizes_;
  TuningKey key_;
};

}  // namespace tile
