#include "runtime/cpu/cluster_runner.h"

#include <fmt/format.h>

#include <atomic>
#include <span>
#include <stdexcept>
#include <utility>

#include "runtime/cpu/context.h"
#include "runtime/cpu/interrupts.h"
#include "runtime/cpu/race_checker.h"
#include "runtime/cpu/seeded_schedule.h"

namespace tile {
namespace {

constexpr size_t kStackHeadroom = size_t{64} << 10;  // For services, math and signals' handlers.
constexpr int kGarbage = 0xCD;

}  // namespace

struct ClusterRunner::Fiber : CpuThread {
  ClusterRunner* runner = nullptr;
  Warp* warp = nullptr;
  int rank = 0;  // Of its block in the cluster.
  void* context = nullptr;
  Fiber* next = nullptr;
  int unsafe_to_drop = 0;  // Counts the services under way that may allocate.
};

struct ClusterRunner::Services {
  // The fiber that was switched to last, for one that starts to find itself by.
  static inline thread_local Fiber* running = nullptr;

  static Fiber& of(CpuThread* thread) { return *static_cast<Fiber*>(thread); }

  static void start() {
    Fiber& fiber = *running;
    ClusterRunner& runner = *fiber.runner;
    runner.function_(runner.arguments_, &fiber);
    --runner.unfinished_;
    runner.switch_from(fiber);
  }

  // No exception may pass through the generated code that called a service.
  template <class Action>
  static void attempt(Fiber& fiber, const Action& action) {
    ClusterRunner& runner = *fiber.runner;
    ++fiber.unsafe_to_drop;
    std::atomic_signal_fence(std::memory_order_seq_cst);
    try {
      action();
    } catch (...) {
      runner.failure_ = std::current_exception();
    }
    if (runner.failure_) runner.abandon(fiber);
    std::atomic_signal_fence(std::memory_order_seq_cst);
    --fiber.unsafe_to_drop;
  }

  template <class Check>
  static void check(Fiber& fiber, const Check& action) {
    if (RaceChecker* checker = fiber.runner->checker_) attempt(fiber, [&] { action(*checker); });
  }

  static void hardware(CpuThread* thread, HardwareCall call, const uint64_t* words) {
    ClusterRunner& runner = *of(thread).runner;
    attempt(of(thread), [&] {
      if (!runner.hardware_) {
        runner.hardware_ =
            std::make_unique<Hardware>(static_cast<Scheduler&>(runner), runner.entry_,
                                       std::as_writable_bytes(std::span(runner.shared_)));
      }
      runner.hardware_->call(*thread, call, words);
    });
  }

  static void synchronize(Fiber& fiber, Meeting& meeting, const char* call,
                          RaceChecker::Group group) {
    if (!fiber.runner->meet(fiber, meeting, call)) return;
    check(fiber, [&](RaceChecker& checker) { checker.synchronized(fiber, group); });
  }

  static void barrier(CpuThread* thread) {
    Fiber& fiber = of(thread);
    synchronize(fiber, fiber.runner->blocks_[fiber.rank], "a barrier", RaceChecker::Group::Block);
  }

  static void warp_barrier(CpuThread* thread) {
    synchronize(of(thread), *of(thread).warp, "a warp barrier", RaceChecker::Group::Warp);
  }

  static void cluster_barrier(CpuThread* thread) {
    Fiber& fiber = of(thread);
    synchronize(fiber, fiber.runner->cluster_, "a cluster barrier", RaceChecker::Group::Cluster);
  }

  static uint32_t shuffle(CpuThread* thread, uint32_t value, uint32_t lane) {
    Fiber& fiber = of(thread);
    const auto& values = fiber.runner->exchange(fiber, value, "a shuffle");
    return lane < fiber.warp->size ? static_cast<uint32_t>(values[lane]) : value;
  }

  static uint32_t lanes_that_gave(Fiber& fiber, uint64_t value, uint64_t wanted, const char* call) {
    const auto& values = fiber.runner->exchange(fiber, value, call);
    uint32_t lanes = 0;
    for (uint32_t lane = 0; lane < fiber.warp->size; ++lane) {
      lanes |= static_cast<uint32_t>(values[lane] == wanted) << lane;
    }
    return lanes;
  }

  static uint32_t ballot(CpuThread* thread, uint32_t predicate) {
    return lanes_that_gave(of(thread), predicate != 0, 1, "a ballot");
  }

  static uint32_t match_any(CpuThread* thread, uint64_t value) {
    return lanes_that_gave(of(thread), value, value, "a match");
  }

  static void yield(CpuThread* thread) {
    Fiber& fiber = of(thread);
    check(fiber, [&](RaceChecker& checker) { checker.polled(fiber); });
    Queue& ready = fiber.runner->ready_;
    if (!ready.head) return;
    ready.push_back(fiber);
    fiber.runner->switch_from(fiber);
  }

  static void* cluster_shared(CpuThread* thread, uint32_t rank) {
    const ClusterRunner& runner = *of(thread).runner;
    return runner.fibers_[rank * runner.entry_.threads].shared;
  }

  static void access(CpuThread* thread, const void* address, uint32_t bytes, MemoryUse use,
                     uint32_t site) {
    const ClusterRunner& runner = *of(thread).runner;
    const uintptr_t offset =
        reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(runner.shared_.data());
    if (runner.schedule_ && use == MemoryUse::Atomic) {
      if (runner.schedule_->is_overtaken()) yield(thread);
      if (offset >= std::span(runner.shared_).size_bytes()) runner.schedule_->maybe_pass_turn();
    }
    check(of(thread),
          [&](RaceChecker& checker) { checker.access(*thread, address, bytes, use, site); });
  }

  static constexpr CpuServices kTable{.barrier = barrier,
                                      .warp_barrier = warp_barrier,
                                      .shuffle = shuffle,
                                      .ballot = ballot,
                                      .match_any = match_any,
                                      .yield = yield,
                                      .cluster_barrier = cluster_barrier,
                                      .cluster_shared = cluster_shared,
                                      .access = access,
                                      .hardware = hardware};
};

void ClusterRunner::Queue::push_back(Fiber& fiber) {
  fiber.next = nullptr;
  (head ? tail->next : head) = &fiber;
  tail = &fiber;
}

void ClusterRunner::Queue::take_to_front(Queue& other) {
  if (!other.head) return;
  other.tail->next = head;
  if (!head) tail = other.tail;
  head = std::exchange(other.head, nullptr);
}

// An entry without fibers still gets one, for a stack of the size that it asks for.
ClusterRunner::ClusterRunner(const Entry& entry, CpuEntry function, const uint64_t* arguments,
                             RaceChecker* checker, SeededSchedule* schedule)
    : entry_(entry),
      function_(function),
      arguments_(arguments),
      checker_(checker),
      schedule_(schedule),
      fibers_(&memory_) {
  const int threads = entry.fibers ? entry.threads : 1;
  const size_t warps = (threads + kLanes - 1) / kLanes;
  const size_t kilobytes = (entry.shared_bytes + 1023) / 1024;
  const size_t blocks = entry.fibers ? entry.cluster : 1;
  fibers_.resize(blocks * threads);
  warps_.resize(blocks * warps);
  blocks_.resize(blocks);
  // A block that is one thread keeps its tiles in shared memory. That is too much to allocate and
  // fill for each launch, so it lies at the far end of the stack, whose pages are used again.
  const size_t under_stack = entry.fibers ? 0 : kilobytes * sizeof(SharedKilobyte);
  stacks_.emplace(fibers_.size(), entry.stack_bytes + kStackHeadroom + under_stack);
  if (entry.fibers) shared_.resize(blocks * kilobytes);
  for (SharedKilobyte& kilobyte : shared_) kilobyte.bytes.fill(std::byte{kGarbage});
  for (size_t i = 0; i < fibers_.size(); ++i) {
    Fiber& fiber = fibers_[i];
    fiber.services = &Services::kTable;
    fiber.runner = this;
    fiber.rank = static_cast<int>(i / threads);
    fiber.thread = static_cast<int>(i % threads);
    fiber.shared = entry.fibers ? static_cast<void*>(shared_.data() + fiber.rank * kilobytes)
                                : stacks_->bottom(0);
    fiber.warp = &warps_[fiber.rank * warps + fiber.thread / kLanes];
    ++fiber.warp->size;
    blocks_[fiber.rank].size += fiber.thread < entry.threads - entry.producers ? 1 : 0;
    ++cluster_.size;
  }
}

ClusterRunner::~ClusterRunner() = default;

void ClusterRunner::run(int64_t first_block, int64_t end_block) {
  if (!entry_.fibers) return run_fibers(first_block, end_block);
  for (int64_t block = first_block; block < end_block; block += entry_.cluster) {
    if (checker_) checker_->start_cluster(std::as_bytes(std::span(shared_)));
    run_fibers(block, block + 1);
  }
}

void ClusterRunner::run_fibers(int64_t first_block, int64_t end_block) {
  for (size_t i = 0; i < fibers_.size(); ++i) {
    Fiber& fiber = fibers_[i];
    fiber.block = first_block + fiber.rank;
    fiber.block_end = end_block + fiber.rank;
    fiber.context =
        make_context<Services::start>(stacks_->top(i), entry_.stack_bytes + kStackHeadroom);
    if (i > 0) ready_.push_back(fiber);
  }
  hardware_.reset();
  unfinished_ = fibers_.size();
  enter(fibers_[0], fibers_[0].context);
  if (failure_) std::rethrow_exception(failure_);
  if (unfinished_ > 0) report_deadlock();
}

// Returns once the fibers have ended, or can go no further.
void ClusterRunner::enter(Fiber& fiber, void* context) {
  Fiber* next = &fiber;
  while (true) {
    caller_ = nullptr;
    Services::running = next;
    switch_context(caller_, context);
    next = std::exchange(Services::running, nullptr);
    if (!paused_) return;
    context = std::exchange(paused_, nullptr);
    poll_now();
  }
}

void ClusterRunner::pause_fiber_at(const void* stack_pointer) {
  Fiber* fiber = Services::running;
  if (!fiber || fiber->unsafe_to_drop > 0) return;
  ClusterRunner& runner = *fiber->runner;
  // A fiber that is entered runs a few instructions before it knows where to come back to.
  if (!runner.caller_ || !runner.stacks_->holds(fiber - runner.fibers_.data(), stack_pointer))
    return;
  switch_context(runner.paused_, runner.caller_);
}

void ClusterRunner::switch_from(Fiber& fiber) {
  Fiber* next = ready_.head;
  if (!next) return abandon(fiber);
  ready_.head = next->next;
  Services::running = next;
  switch_context(fiber.context, next->context);
}

void ClusterRunner::abandon(Fiber& fiber) { switch_context(fiber.context, caller_); }

// True for the last to arrive. The others run next, while their stacks are still in the cache.
bool ClusterRunner::meet(Fiber& fiber, Meeting& meeting, const char* call) {
  if (meeting.arrived == 0) meeting.call = call;
  if (meeting.call != call) abandon(fiber);  // Lanes in different calls never meet.
  if (++meeting.arrived == meeting.size) {
    meeting.arrived = 0;
    ready_.take_to_front(meeting.waiting);
    return true;
  }
  meeting.waiting.push_back(fiber);
  switch_from(fiber);
  return false;
}

const std::array<uint64_t, ClusterRunner::kLanes>& ClusterRunner::exchange(Fiber& fiber,
                                                                           uint64_t value,
                                                                           const char* call) {
  Warp& warp = *fiber.warp;
  auto& values = warp.values[warp.turn];
  values[fiber.thread % kLanes] = value;
  if (meet(fiber, warp, call)) warp.turn ^= 1;
  return values;
}

std::array<uint64_t, ClusterRunner::kLanes> ClusterRunner::gather(CpuThread& thread,
                                                                  uint64_t value) {
  return exchange(Services::of(&thread), value, "a matrix instruction");
}

void ClusterRunner::park(CpuThread& thread) {
  parked_.push_back(Services::of(&thread));
  switch_from(Services::of(&thread));
}

void ClusterRunner::wake() { ready_.take_to_front(parked_); }

// The language has no divergent barriers, so this is the compiler's fault and not the user's.
void ClusterRunner::report_deadlock() const {
  std::string message = fmt::format("deadlock in {}:", entry_.symbol);
  const auto describe = [&](const Meeting& meeting) {
    if (meeting.arrived == 0) return;
    const Fiber& first = *meeting.waiting.head;
    message += fmt::format("\n  block {}, thread {} waits in {} that {} of {} threads reached",
                           first.block, first.thread, meeting.call, meeting.arrived, meeting.size);
  };
  if (parked_.head) {
    message +=
        fmt::format("\n  block {}, thread {} waits for a phase of an mbarrier that never ends",
                    parked_.head->block, parked_.head->thread);
  }
  describe(cluster_);
  for (const Meeting& block : blocks_) describe(block);
  for (const Warp& warp : warps_) describe(warp);
  throw std::logic_error(message);
}

}  // namespace tile
