// Runs a launch's blocks as a GPU might, and the same way for the same seed: several at once,
// started in any order, and overtaking each other at any atomic, as a block's threads do too. It is
// for testing kernels whose blocks wait for each other, or whose results must not depend on that
// order. The code must be compiled with --check, which makes it report its atomics.
#pragma once

#include <condition_variable>
#include <mutex>
#include <random>
#include <vector>

#include "runtime/abi/cpu_abi.h"
#include "runtime/abi/manifest.h"

namespace tile {

struct ScheduleSetting {
  uint64_t seed = 0;
  int workers = 1;  // How many clusters have started and not finished.
};

// Each worker is a thread, and only the one whose turn it is runs.
class SeededSchedule {
 public:
  explicit SeededSchedule(ScheduleSetting setting)
      : random_(setting.seed), workers_(setting.workers) {}

  void run(const Entry& entry, CpuEntry function, const uint64_t* arguments, int64_t blocks);
  // Called by the running worker before each atomic on a tensor.
  void maybe_pass_turn();
  // Whether the cluster's other threads go before the one that has come to an atomic.
  bool is_overtaken() { return random_() % 2 == 0; }

 private:
  void pass_turn();
  void await_turn(int worker);

  std::mt19937_64 random_;
  int workers_;
  std::vector<int> unfinished_;
  std::mutex mutex_;
  std::condition_variable turn_changed_;
  int turn_ = 0;
};

}  // namespace tile
