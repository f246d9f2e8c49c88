// Runs one cluster (usually one block) after another on the calling thread.
//
// Each GPU thread is a fiber. One that reaches a barrier or a warp call joins that meeting's list
// and switches straight to the next ready fiber; the last to arrive makes the list ready and goes
// on. If nothing is ready while fibers remain, they can never meet: that is a deadlock.
#pragma once

#include <array>
#include <exception>
#include <memory>
#include <memory_resource>
#include <optional>
#include <vector>

#include "runtime/abi/cpu_abi.h"
#include "runtime/abi/manifest.h"
#include "runtime/cpu/hardware.h"
#include "runtime/cpu/stacks.h"

namespace tile {

class RaceChecker;
class SeededSchedule;

class ClusterRunner : private Scheduler {
 public:
  // `checker` is null unless the code was compiled with --check.
  ClusterRunner(const Entry& entry, CpuEntry function, const uint64_t* arguments,
                RaceChecker* checker, SeededSchedule* schedule = nullptr);
  ~ClusterRunner() override;
  ClusterRunner(const ClusterRunner&) = delete;
  ClusterRunner& operator=(const ClusterRunner&) = delete;

  // Both are multiples of the cluster's size.
  void run(int64_t first_block, int64_t end_block);

  // For a signal's handler. If that is the stack pointer of this thread's running fiber, and it is
  // safe to drop, the thread polls (see interrupts.h) before this returns.
  static void pause_fiber_at(const void* stack_pointer);

 private:
  static constexpr uint32_t kLanes = 32;
  struct Fiber;
  struct Services;

  struct Queue {
    Fiber* head = nullptr;
    Fiber* tail = nullptr;
    void push_back(Fiber& fiber);
    void take_to_front(Queue& other);
  };

  struct Meeting {
    uint32_t size = 0;
    uint32_t arrived = 0;
    const char* call = nullptr;  // What those who have arrived wait in.
    Queue waiting;
  };

  // A lane is at most one call ahead of the slowest, so two sets of values are enough.
  struct Warp : Meeting {
    uint32_t turn = 0;
    std::array<std::array<uint64_t, kLanes>, 2> values{};
  };

  struct alignas(1024) SharedKilobyte {
    std::array<std::byte, 1024> bytes;
  };

  std::array<uint64_t, kLanes> gather(CpuThread& thread, uint64_t value) override;
  void park(CpuThread& thread) override;
  void wake() override;

  void run_fibers(int64_t first_block, int64_t end_block);
  void enter(Fiber& fiber, void* context);
  bool meet(Fiber& fiber, Meeting& meeting, const char* call);
  const std::array<uint64_t, kLanes>& exchange(Fiber& fiber, uint64_t value, const char* call);
  void switch_from(Fiber& fiber);
  void abandon(Fiber& fiber);
  [[noreturn]] void report_deadlock() const;

  const Entry& entry_;
  CpuEntry function_;
  const uint64_t* arguments_;
  RaceChecker* checker_;
  SeededSchedule* schedule_;

  std::array<std::byte, 1024> storage_;  // Enough for an entry without fibers.
  std::pmr::monotonic_buffer_resource memory_{storage_.data(), storage_.size()};
  std::pmr::vector<Fiber> fibers_;
  std::pmr::vector<Warp> warps_{&memory_};
  std::pmr::vector<Meeting> blocks_{&memory_};
  Meeting cluster_;
  std::vector<SharedKilobyte> shared_;
  std::optional<Stacks> stacks_;

  std::unique_ptr<Hardware> hardware_;  // Made when a cluster first uses it.

  Queue ready_;
  Queue parked_;
  size_t unfinished_ = 0;
  void* caller_ = nullptr;  // The context that `run` waits in.
  void* paused_ = nullptr;  // That of a signal's handler, on the running fiber's stack.
  std::exception_ptr failure_;
};

}  // namespace tile
