// What a kernel's values are in one chosen block, thread and iteration, as arithmetic on sizes.
//
//   blocks(cdiv(N, 8)) { ... x[tid() * 8 +: 8] }
//
// In the last block that window starts at (cdiv(N, 8) - 1) * 8, which the host can compare with N.
// Index arithmetic is nearly always monotonic, so its extremes lie at such first and last samples.
// An interval would also cover the rest, but it would refuse launches that are right. A sample
// really runs, so what goes wrong in it is a real fault.
#pragma once

#include <set>

#include "compiler/analysis/affine.h"
#include "compiler/analysis/induction.h"
#include "compiler/analysis/launch_values.h"
#include "compiler/ir/nesting.h"

namespace tile {

enum class End : uint8_t { First, Last };

inline End opposite(End end) { return end == End::First ? End::Last : End::First; }

// What a launch counts through: an axis of the grid, a block's threads, or a `for`'s iterations.
struct Counter {
  static constexpr int kThreads = -1;
  const ir::Op* loop = nullptr;
  int axis = 0;
  auto operator<=>(const Counter&) const = default;
};

// The counters from which arithmetic computes the value, and so those that bound its loops.
std::set<Counter> counters_of(const ir::Nesting& nesting, const ir::Value* value);

class Sample {
 public:
  // Each counter is at that end, unless `pin` is called for it before any question.
  Sample(const ir::Kernel& kernel, const ir::Nesting& nesting, LaunchValues& host, End end)
      : kernel_(kernel), nesting_(nesting), host_(host), end_(end) {}

  // The count is from 0, and wraps round, as the blocks of a grid-stride loop do.
  void pin(Counter counter, ir::Value* count) { pinned_[counter] = count; }

  // The same, but at that end of each of these.
  Sample with(const std::vector<Counter>& counters, End end) const;

  // These give null where only the device knows. Of a tile, it is the first or the last element.
  ir::Value* value_of(const ir::Value* value, End element);
  // The element of a tile at these i64 coordinates.
  ir::Value* element_of(const ir::Value* value, const ir::Values& coordinates);
  ir::Value* has_iterations(const ir::Op& loop);
  ir::Value* has_blocks();

 private:
  ir::Value* compute(const ir::Value* value, End element);
  ir::Value* compute_element(const ir::Op& op, const ir::Values& coordinates);
  ir::Value* argument(const ir::Value* value, End element);
  ir::Value* count_of(Counter counter, ir::Value* total);
  ir::Value* iterations_of(const ir::Op& loop);

  const ir::Kernel& kernel_;
  const ir::Nesting& nesting_;
  LaunchValues& host_;
  End end_;
  std::map<Counter, ir::Value*> pinned_;
  std::map<Counter, End> ends_;  // Where they differ from `end_`.
  std::map<std::pair<const ir::Value*, End>, ir::Value*> known_;
  std::map<std::pair<const ir::Value*, ir::Values>, ir::Value*> elements_;
  int depth_ = 0;
};

}  // namespace tile
