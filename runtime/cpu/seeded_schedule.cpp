#include "runtime/cpu/seeded_schedule.h"

#include <algorithm>
#include <future>
#include <numeric>

#include "runtime/cpu/cluster_runner.h"

namespace tile {

void SeededSchedule::run(const Entry& entry, CpuEntry function, const uint64_t* arguments,
                         int64_t blocks) {
  std::vector<int64_t> waiting(blocks / entry.cluster);
  std::iota(waiting.begin(), waiting.end(), 0);
  std::ranges::shuffle(waiting, random_);
  unfinished_.resize(workers_);
  std::iota(unfinished_.begin(), unfinished_.end(), 0);

  std::exception_ptr failure;
  const auto work = [&](int worker) {
    await_turn(worker);
    try {
      ClusterRunner runner(entry, function, arguments, nullptr, this);
      while (!waiting.empty()) {
        const int64_t first = waiting.back() * entry.cluster;
        waiting.pop_back();
        runner.run(first, first + entry.cluster);
      }
    } catch (...) {
      failure = std::current_exception();
    }
    std::erase(unfinished_, worker);
    if (!unfinished_.empty()) pass_turn();
  };
  std::vector<std::future<void>> threads;
  for (int worker = 0; worker < workers_; ++worker)
    threads.push_back(std::async(std::launch::async, work, worker));
  for (std::future<void>& thread : threads) thread.get();
  if (failure) std::rethrow_exception(failure);
}

// Rarely enough that a block often gets far ahead of an earlier one.
void SeededSchedule::maybe_pass_turn() {
  constexpr uint64_t kOneIn = 16;
  if (random_() % kOneIn != 0) return;
  const int own = turn_;
  pass_turn();
  await_turn(own);
}

void SeededSchedule::pass_turn() {
  const std::scoped_lock lock(mutex_);
  turn_ = unfinished_[random_() % unfinished_.size()];
  turn_changed_.notify_all();
}

void SeededSchedule::await_turn(int worker) {
  std::unique_lock lock(mutex_);
  turn_changed_.wait(lock, [&] { return turn_ == worker; });
}

}  // namespace tile
