// What a pipeline's launches do with its tensors.
#pragma once

#include "compiler/ir/nesting.h"
#include "compiler/transform/pipeline_builder.h"

namespace tile::gradient {

using namespace ir;

class PipelineUses {
 public:
  struct Use {
    const Op* launch;
    int parameter;  // The callee's.
    LaunchOperand view;
    Permission permission;
    ScalarType type;
  };

  // The pipeline is canonicalized.
  explicit PipelineUses(const Kernel& pipeline);

  // By permission, so a `mut` one is both.
  std::vector<Use> reads(int buffer) const { return uses(buffer, false); }
  std::vector<Use> writes(int buffer) const { return uses(buffer, true); }
  const Nesting& nesting() const { return nesting_; }
  bool is_whole(const LaunchOperand& view) const;
  bool always_runs(const Use& use) const { return nesting_.of(*use.launch).owner == nullptr; }
  // Whether the one launch has always run when the other does.
  bool comes_first(const Use& first, const Use& second) const;
  // Through any other use, or in a later iteration.
  bool is_written_after(const Use& use) const;

  bool is_written(int buffer) const;
  // By the op or after it, up to the end of the iteration that it is part of.
  bool is_written_from(const Op& op, int buffer, bool counting_itself) const;
  // Whether the view may ever be written again, once the launch has read it. That is after the
  // launch if it is an `out` one. A loop that writes xs[t] and reads xs[t - 1] overwrites nothing.
  bool is_overwritten(const Use& use) const;
  // Whether what the tensor holds before the launch can count in a result.
  bool has_past(const Op& launch, int buffer) const;
  // Whether it is to a slice of a scratch tensor that no launch has written before.
  bool is_first_write(const Use& use) const;
  // Whether its gradient is a sum of so many terms that their roundings would add up.
  bool is_read_often(int buffer) const;
  // The last launch that reads it, if that always runs and nothing writes it from there on.
  const Op* last_reader(int buffer) const;
  // Whether one launch writes a view of a scratch tensor, and one reads just that view.
  bool is_read_as_written(int buffer) const;
  bool is_read(int buffer) const;
  // Whether it is an `out` parameter that one launch writes, once, and cannot write again alike.
  bool is_drawn_once(int buffer) const;
  // The tensors through which a loop's iterations may affect the ones after them.
  std::vector<int> state_of(const Op& loop) const;

 private:
  std::vector<Use> uses(int buffer, bool writing) const;
  bool repeats(const Op& launch, int buffer) const;
  bool moves_on(const Use& later, const Use& earlier, const Op& loop, int iterations) const;
  const Op* loop_around(const Use& a, const Use& b) const;

  const Kernel& pipeline_;
  Nesting nesting_;
  std::multimap<int, Use> uses_;
  std::map<int, const Op*> declarations_;
};

// Whether it has the library's clause `_fills`. Then its tickets only share out the work, and its
// results do not depend on them.
bool is_vouched_for(const Kernel& kernel);

// An atomic in it, or in what it launches, whose result is used: another run may draw other
// tickets.
enum class Library : uint8_t { Counted, Trusted };
const Op* unrepeatable_op(const Kernel& kernel, Library library = Library::Counted);

}  // namespace tile::gradient
