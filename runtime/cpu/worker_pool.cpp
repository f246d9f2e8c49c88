#include "runtime/cpu/worker_pool.h"

#include <xmmintrin.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <list>
#include <mutex>
#include <thread>
#include <vector>

#include "runtime/cpu/cores.h"
#include "runtime/cpu/interrupts.h"
#include "runtime/cpu/stacks.h"

namespace tile {
namespace {

using Lock = std::unique_lock<std::mutex>;

constexpr int64_t kFibersOfLargestBlock = 1024;
constexpr std::chrono::milliseconds kBetweenRequestsToStop{1};

// Waking a thread takes longer than many launches, and a pipeline's follow each other closely.
constexpr std::chrono::microseconds kLongestSpin{100};

template <class Condition>
bool spin_until(const Condition& holds) {
  if (holds()) return true;
  const auto end = std::chrono::steady_clock::now() + kLongestSpin;
  while (std::chrono::steady_clock::now() < end) {
    _mm_pause();
    if (holds()) return true;
  }
  return false;
}

// It is only ever held briefly.
void relock(Lock& lock) {
  if (!spin_until([&] { return lock.try_lock(); })) lock.lock();
}

struct Job {
  const std::function<void()>& work;
  int free_places;
  int64_t fibers;
  unsigned float_mode = _mm_getcsr();  // Every block treats denormals as its launch's thread does.
  bool has_stacks = false;
  std::vector<pthread_t> helpers = {};
  std::atomic<bool> has_helpers = false;
  std::exception_ptr failure = nullptr;
  std::atomic<bool> is_stopped = false;
  std::condition_variable changed = {};
};

class Stopped : public std::exception {};

thread_local const Job* helped_job = nullptr;

void leave_stopped_job() {
  if (helped_job && helped_job->is_stopped) throw Stopped();
}

class Pool {
 public:
  void run(Job& job) {
    Lock lock(mutex_, std::defer_lock);
    relock(lock);
    jobs_.push_back(&job);
    hand_out_stacks();
    try {
      await(job, lock, [&] { return job.has_stacks; });
      unlocked(lock, job.work);
      job.free_places = 0;
      unlocked(lock, [&] { spin_until([&] { return !job.has_helpers; }); });
      await(job, lock, [&] { return job.helpers.empty(); });
    } catch (...) {
      stop(job, lock);
      job.failure = std::current_exception();
    }
    finish(job, lock);
    if (job.failure) std::rethrow_exception(job.failure);
  }

  // Idle threads end, because Python warns of a fork in a process that has several.
  void before_fork() {
    Lock lock(mutex_);
    ++forks_;
    has_work_.notify_all();
    became_busy_.wait(lock, [&] { return idle_ == 0; });
    for (std::thread& thread : ended_) thread.join();
    ended_.clear();
    --forks_;
    lock.release();
  }

  void after_fork_in_parent() {
    call_helpers();
    mutex_.unlock();
  }

 private:
  using Threads = std::list<std::thread>;

  template <class Action>
  static void unlocked(Lock& lock, const Action& action) {
    lock.unlock();
    try {
      action();
    } catch (...) {
      lock.lock();
      throw;
    }
    relock(lock);
  }

  template <class Condition>
  static void await(Job& job, Lock& lock, const Condition& holds) {
    while (!holds() && !job.changed.wait_for(lock, kPollInterval, holds)) unlocked(lock, poll_now);
  }

  static void stop(Job& job, Lock& lock) {
    job.free_places = 0;
    job.is_stopped = true;
    while (!job.helpers.empty()) {
      std::ranges::for_each(job.helpers, request_poll);
      job.changed.wait_for(lock, kBetweenRequestsToStop);
    }
  }

  void finish(Job& job, Lock& lock) {
    std::erase(jobs_, &job);
    hand_out_stacks();
    const bool is_last = std::ranges::none_of(jobs_, &Job::fibers);
    lock.unlock();
    // A burst of launches leaves only what one launch is likely to need.
    if (is_last && job.fibers > 0) {
      Stacks::keep_spares_up_to(std::max(job.fibers, cpu_workers() * kFibersOfLargestBlock));
    }
  }

  // In order, so that small launches cannot starve a large one.
  void hand_out_stacks() {
    int64_t fibers = 0;
    for (Job* job : jobs_) {
      const bool is_alone = fibers == 0;
      fibers += job->fibers;
      if (job->has_stacks || (job->fibers > 0 && !is_alone && fibers > kMostFibers)) continue;
      job->has_stacks = true;
      job->changed.notify_one();
    }
    call_helpers();
  }

  static int places_in(const Job* job) { return job->has_stacks ? job->free_places : 0; }

  void call_helpers() {
    int wanted = 0;
    for (const Job* job : jobs_) wanted += places_in(job);
    if (wanted > 0) ++calls_;
    for (int i = 0; i < std::min(wanted, idle_) - spinning_; ++i) has_work_.notify_one();
    while (idle_ < wanted && std::ssize(threads_) < cpu_workers() - 1 && start_helper()) ++idle_;
  }

  // At the system's limit for threads, launches make do with those that they have.
  bool start_helper() try {
    Threads one(1);
    one.front() = std::thread([this, self = one.begin()] { serve(self); });
    threads_.splice(threads_.end(), one);
    return true;
  } catch (const std::exception&) {
    return false;
  }

  void await_work(Lock& lock) {
    const auto is_wanted = [&] { return forks_ > 0 || std::ranges::any_of(jobs_, places_in); };
    // A call that others answer is a sign of more to come.
    for (bool was_called = true; was_called && !is_wanted();) {
      const unsigned calls = calls_;
      ++spinning_;
      unlocked(lock, [&] { was_called = spin_until([&] { return calls_ != calls; }); });
      --spinning_;
    }
    has_work_.wait(lock, is_wanted);
  }

  void serve(Threads::iterator self) {
    pthread_setname_np(pthread_self(), "tile worker");
    use_cores_of_process();
    poll_on_request(leave_stopped_job);
    Lock lock(mutex_);
    while (true) {
      await_work(lock);
      if (--idle_ == 0) became_busy_.notify_all();
      if (forks_ > 0) return ended_.splice(ended_.end(), threads_, self);
      help(**std::ranges::find_if(jobs_, places_in), lock);
      ++idle_;
    }
  }

  static void help(Job& job, Lock& lock) {
    --job.free_places;
    try {
      job.helpers.push_back(pthread_self());
      job.has_helpers = true;
      helped_job = &job;
      _mm_setcsr(job.float_mode);
      unlocked(lock, job.work);
    } catch (...) {
      if (!job.failure) job.failure = std::current_exception();
    }
    helped_job = nullptr;
    job.free_places = 0;  // No block is left to take, or the launch has failed.
    std::erase(job.helpers, pthread_self());
    job.has_helpers = !job.helpers.empty();
    if (job.helpers.empty()) job.changed.notify_one();
  }

  std::mutex mutex_;
  std::vector<Job*> jobs_;  // The oldest first.
  Threads threads_;
  Threads ended_;
  int idle_ = 0;
  int spinning_ = 0;  // Of those. They watch `calls_`, and need no waking.
  std::atomic<unsigned> calls_ = 0;
  int forks_ = 0;  // That are about to happen.
  std::condition_variable has_work_;
  std::condition_variable became_busy_;
};

// Never destroyed, since its threads outlive `main`. A child has none of them, and starts afresh.
Pool*& pool() {
  static Pool* instance = [] {
    pthread_atfork([] { pool()->before_fork(); }, [] { pool()->after_fork_in_parent(); },
                   [] { pool() = new Pool; });
    return new Pool;
  }();
  return instance;
}

}  // namespace

void run_on_workers(int workers, int64_t fibers, const std::function<void()>& work) {
  // A launch from a poll cannot wait for the paused one, which may have all the stacks.
  if ((workers == 1 && fibers == 0) || is_polling()) return work();
  Job job{work, workers - 1, fibers};
  pool()->run(job);
}

}  // namespace tile
