// Decides whether two uses of memory by one block need a barrier between them.
//
//   store(y[i +: 64], t);
//   store(y[i + 64 +: 64], u);   // no: the windows are apart
//   let v = load(y[i +: 64]);    // only if v and t differ in layout
//
// The language orders them all; a barrier is needed only where different threads may meet.
#pragma once

#include <unordered_map>

#include "compiler/analysis/aliasing.h"
#include "compiler/ir/ir.h"
#include "compiler/ir/nesting.h"
#include "compiler/ir/scheduled.h"

namespace tile {

// A use of memory that no barrier has yet separated from what follows.
struct Touch {
  const ir::Op* op = nullptr;
  bool scratch = false;                       // Of the op's scratch, not of its buffer.
  const ir::Op* earlier_iteration = nullptr;  // The loop in whose earlier iteration it happened.
  bool warp_synchronized = false;
  bool before_lane_operation = false;
  bool operator==(const Touch&) const = default;
};

class Hazards {
 public:
  Hazards(const ir::ScheduledKernel& kernel, const Assumptions& assumptions);

  // Whether an access can be part of any hazard.
  bool matters(const ir::Op& access) const;
  // Who must synchronize.
  ir::Scope between(const Touch& earlier, const Touch& later) const;

 private:
  std::pair<int64_t, int64_t> shared_range(const Touch& touch) const;
  bool are_unordered(const ir::Op& a, const ir::Op& b) const;
  ir::Scope between_accesses(const Touch& earlier, const ir::Op& later) const;
  bool same_thread(const Touch& earlier, const ir::Op& later) const;
  bool is_first_thread_only(const ir::Op& op) const;
  bool differs_by_thread(const ir::Value* position) const;
  bool apart(const Touch& earlier, const ir::Op& later) const;
  bool apart_along(const Touch& earlier, const ir::Op& later, size_t axis) const;
  bool follows_loop(const Touch& earlier, const ir::Op& later, size_t axis) const;
  bool changes_in(const ir::Value* value, const ir::Op* loop) const;
  std::optional<int64_t> change_since(const Touch& earlier, const ir::Value* value) const;

  const ir::ScheduledKernel& kernel_;
  Aliasing aliasing_;
  std::unordered_map<const ir::Value*, int> uses_;
  ir::Nesting nesting_;
};

}  // namespace tile
