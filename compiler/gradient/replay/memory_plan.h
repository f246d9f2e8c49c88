// How an adjoint sees memory as the forward run saw it.
//
// A load that no write can come before reads the argument itself. Any other is "changing": the
// adjoint repeats the writes, to a copy or to the `shared` tensor, and holds on to what it loaded.
// Only a loop must load again, as it replays an iteration, so the memory that it reads is part of
// its state. What snapshots cannot put back of that is lost, unless it is kept in layers
// (layers.h).
#pragma once

#include <set>
#include <unordered_set>

#include "compiler/analysis/footprints.h"

namespace tile::gradient {

using namespace ir;

class MemoryPlan {
 public:
  // A load just before a loop, of something that must be put back for a replay.
  struct Snapshot {
    const Op* load = nullptr;
    Value* guard = nullptr;  // Null if it always runs.
    Value* held = nullptr;
  };
  struct Replay {
    std::set<int> rewritten;  // The buffers whose writes are repeated.
    std::vector<Snapshot> snapshots;
    std::set<int> lost;     // Buffers that cannot be put back.
    std::set<int> settled;  // Buffers in which all that the loop reads stays as it was read.
    std::set<int> read;     // Those of its changing loads.
  };

  // Adds the snapshots to the kernel.
  explicit MemoryPlan(Kernel& kernel);

  // No loop loses the buffer from now on. Throws CompileError if layers cannot hold it.
  void keep_in_layers(int buffer);
  const std::set<int>& layered_buffers() const { return layered_; }

  // Whether it is a changing load, or has one inside.
  bool is_changing(const Op& op) const { return changing_.contains(&op); }
  const std::set<int>& changing_buffers() const { return changing_buffers_; }
  bool is_written(int buffer) const {
    return writes_.contains(buffer) && !writes_.at(buffer).empty();
  }
  bool is_only_write(const Op& op) const { return writes_.at(buffer_of(op)).size() == 1; }
  const Replay& replay_of(const Op& loop) const { return replays_.at(&loop); }

 private:
  bool may_see(const Op& load, const Op& write) const;
  bool is_overwritten(const Op& loop, const Op& load) const;
  void plan(Region& region, const Replay& outer);
  bool can_keep(const Op& loop, const Op& load) const;
  Snapshot keep(const Op& loop, const Op& load, Builder& before) const;
  Replay plan_loop(const Op& loop, const Replay& outer, Builder& before);

  Kernel& kernel_;
  Nesting nesting_;
  Footprints footprints_;
  std::map<int, Accesses> writes_;
  std::unordered_set<const Op*> changing_;
  std::set<int> changing_buffers_;
  std::set<int> layered_;
  std::unordered_map<const Op*, Replay> replays_;
};

// Which of a load's elements are inside its tensor, if it has that address.
Value* is_inside(Builder& out, const Op& access, const Values& address);

// Of all of a shared buffer, or of one element.
Address shared_address(Builder& out, int buffer, const Values& element = {});
Value* load_shared(Builder& out, int buffer);

}  // namespace tile::gradient
