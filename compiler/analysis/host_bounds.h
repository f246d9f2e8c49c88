// Bounds on a kernel's integers that the host can work out before a launch.
//
//   for i in 0..N { for j in 0..i { ... } }     the inner loop runs at most N - 1 times
//
// `ranges` gives numbers, which serve every launch. These are arithmetic on one launch's sizes.
#pragma once

#include "compiler/ir/builder.h"
#include "compiler/ir/nesting.h"

namespace tile {

class HostBounds {
 public:
  // The kernel is normalized. The bounds are written at the builder's place.
  HostBounds(const ir::Nesting& nesting, const ir::Builder& out) : nesting_(nesting), out_(out) {}

  // An i64 that the integer never exceeds.
  ir::Value* most(const ir::Value* value) { return of(value).high; }

  // Of a loop's iterations, unless that is beyond any use, as for a `while` or a loaded count.
  ir::Value* most_iterations(const ir::Op& loop);

 private:
  struct Interval {
    ir::Value* low;
    ir::Value* high;
  };

  Interval of(const ir::Value* value);
  Interval derive(const ir::Value* value);
  std::optional<Interval> of_arithmetic(const ir::Op& op);
  Interval whole_range(ScalarType type) const;
  Interval below(const ir::Value* count);

  const ir::Nesting& nesting_;
  ir::Builder out_;
  ir::ValueMap copies_;
  std::unordered_map<const ir::Value*, Interval> known_;
  int depth_ = 0;
};

// The product of two i64 that are not negative, or else a number that no memory holds.
ir::Value* saturating_product(const ir::Builder& out, ir::Value* a, ir::Value* b);
// As an i64, which saturates likewise.
ir::Value* bytes_of(const ir::Builder& out, ScalarType element, const ir::Values& extents);

}  // namespace tile
