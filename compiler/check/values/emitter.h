// Where the checker writes ops, and what may be written there.
#pragma once

#include <map>
#include <set>

#include "compiler/analysis/padding_notes.h"
#include "compiler/check/errors.h"
#include "compiler/check/restore.h"
#include "compiler/check/values/value.h"

namespace tile::check {

// Ends a trial: the loop that was being run at compile time has work for run time.
struct NeedsRunTime {};

class Emitter {
 public:
  // What the ops being written belong to.
  enum class Body { Kernel, Signature, Map, Combiner };

  Emitter(ir::Kernel& kernel, Diagnostics& diagnostics)
      : kernel(kernel), diagnostics(diagnostics), region(&kernel.body) {}

  ir::Op& add(ir::OpKind kind, const Numbers& operands, const std::vector<ir::Type>& results,
              ir::Attribute attribute = {});
  Number value(ir::OpKind kind, const Numbers& operands, ir::Type result,
               ir::Attribute attribute = {});
  // A literal takes the type that it has with no context.
  ir::Value* materialize(const Number& number);

  // Records what `value`, which holds the number, owes to literals.
  void note_literals(const Number& number, const ir::Value* value);

  // Checks now if the condition is known, and else at launch.
  void require(const Number& condition, std::string error_name, const std::string& message);

  void spend(int64_t count);
  void need_run_time() const {
    if (trial_deadline) throw NeedsRunTime{};
  }

  Number index(int64_t value) const { return Scalar::from_int(kernel.index_type, value); }
  // A tile's extents: literals, or all of the index type if one is a run-time size.
  Numbers extents_of(const Shape& shape) const;
  // "a `tile<f32>[4]`", "the number 3".
  std::string describe(const Value& value) const;

  ir::Kernel& kernel;
  Diagnostics& diagnostics;
  ir::Region* region;
  Span span;  // In the user's file: the call, inside library code.
  Body body = Body::Kernel;
  Span body_span;  // The `map`, `reduce` or `scan`.
  int stated_threads = 0;
  bool differentiated = false;  // Whether `detach` and `grad` clauses count.
  bool in_rule = false;         // Of a `grad` clause, where they do not.
  bool checks_indices = false;
  std::map<std::string, int64_t> known_sizes;  // Those of the launch that an adjoint is for.
  bool relies_on_known_sizes = false;
  ir::Values sizes;  // By Kernel::sizes.

  int64_t steps = 0;
  int64_t effects = 0;                    // Counts what makes a call worth making for itself.
  std::optional<int64_t> trial_deadline;  // In steps, while a loop is tried at compile time.

  PaddingNotes padding;
  // Conditions of Requires that become Asserts if the launch cannot decide them.
  std::set<const ir::Value*> checkable_later;

  // For check_rounded_literals: the f32 values of literals alone, and the implicit f64s of f32s.
  struct LiteralValue {
    bool has_default_type;
    bool is_rounded;
  };
  std::map<const ir::Value*, LiteralValue> literal_values;
  std::set<const ir::Value*> implicit_widenings;

 private:
  void check_allowed(const ir::Op& op) const;

  int64_t ops_ = 0;
};

}  // namespace tile::check
