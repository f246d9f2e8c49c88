#include "runtime/cpu/interrupts.h"

#include <sys/syscall.h>
#include <unistd.h>
#include <xmmintrin.h>

#include <atomic>
#include <csignal>
#include <ctime>
#include <mutex>
#include <optional>
#include <utility>

#include "runtime/cpu/cluster_runner.h"
#include "runtime/launch/plan_cache.h"

namespace tile {
namespace {

constexpr int kSignal = SIGURG;

// What the handler shares with its own thread.
thread_local std::atomic<Poll> own_poll = nullptr;
thread_local std::atomic<bool> is_due = false;
thread_local bool is_in_poll = false;

// It counts the thread's own processor time, so it never wakes a thread that sleeps. Setting it
// would double a small launch's cost, so it runs on until it fires with no launch under way.
thread_local class Ticker {
 public:
  ~Ticker() {
    if (timer_) timer_delete(*timer_);
  }

  void start() {
    if (is_running_) return;
    if (!timer_) create();
    is_running_ = true;
    set(std::chrono::nanoseconds(kPollInterval).count());
  }
  void stop() {
    set(0);
    is_running_ = false;
  }
  // A forked child has none of its parent's timers.
  void forget() {
    timer_.reset();
    is_running_ = false;
  }

 private:
  void create();
  void set(int64_t nanoseconds) const {
    const itimerspec period{{0, nanoseconds}, {0, nanoseconds}};
    if (timer_) timer_settime(*timer_, 0, &period, nullptr);
  }

  std::optional<timer_t> timer_;
  std::atomic<bool> is_running_ = false;
} ticker;

// Its address tells our signals from those of the program, which go to the handler before ours.
struct sigaction earlier_action;
std::atomic<bool> has_handler = false;

void Ticker::create() {
  sigevent event{};
  event.sigev_notify = SIGEV_THREAD_ID;
  event.sigev_signo = kSignal;
  event.sigev_value.sival_ptr = &earlier_action;
  // glibc has no better name for the field before 2.41, and no `gettid` before 2.30.
  event._sigev_un._tid = static_cast<pid_t>(syscall(SYS_gettid));
  timer_t timer = nullptr;
  if (timer_create(CLOCK_THREAD_CPUTIME_ID, &event, &timer) == 0) timer_ = timer;
}

void pass_on(int signal, siginfo_t* details, void* context) {
  if (earlier_action.sa_handler == SIG_DFL || earlier_action.sa_handler == SIG_IGN) return;
  if ((earlier_action.sa_flags & SA_SIGINFO) == 0) return earlier_action.sa_handler(signal);
  earlier_action.sa_sigaction(signal, details, context);
}

void on_signal(int signal, siginfo_t* details, void* context) {
  const bool is_tick = details->si_code == SI_TIMER;
  if ((!is_tick && details->si_code != SI_QUEUE) || details->si_value.sival_ptr != &earlier_action)
    return pass_on(signal, details, context);
  if (!own_poll) return ticker.stop();
  is_due = true;
  const mcontext_t& registers = static_cast<const ucontext_t*>(context)->uc_mcontext;
  // A handler starts with the default rounding and denormals, and this one may never return.
  _mm_setcsr(registers.fpregs->mxcsr);
  ClusterRunner::pause_fiber_at(reinterpret_cast<const void*>(registers.gregs[REG_RSP]));
}

void install_handler() {
  struct sigaction action{};
  action.sa_sigaction = on_signal;
  // The signal must not stay blocked when the handler's fiber is dropped.
  action.sa_flags = SA_SIGINFO | SA_RESTART | SA_NODEFER;
  sigaction(kSignal, &action, &earlier_action);
  pthread_atfork(nullptr, nullptr, [] { ticker.forget(); });
  has_handler = true;
}

class InPoll {
 public:
  ~InPoll() { is_in_poll = outer_; }

 private:
  bool outer_ = std::exchange(is_in_poll, true);
  PlanCache::Bypass the_paused_launch_keeps_its_plan_;
};

}  // namespace

Interruptible::Interruptible(Poll poll) : outer_(own_poll) {
  static std::once_flag once;
  std::call_once(once, install_handler);
  own_poll.store(poll, std::memory_order_release);
  std::atomic_signal_fence(std::memory_order_seq_cst);
  ticker.start();
}

Interruptible::~Interruptible() { own_poll.store(outer_, std::memory_order_release); }

void poll_on_request(Poll poll) {
  own_poll = poll;
  sigset_t blocked;
  sigfillset(&blocked);
  for (const int own : {kSignal, SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGPROF, SIGSEGV, SIGTRAP})
    sigdelset(&blocked, own);
  pthread_sigmask(SIG_SETMASK, &blocked, nullptr);
}

void request_poll(pthread_t worker) {
  if (has_handler) pthread_sigqueue(worker, kSignal, {.sival_ptr = &earlier_action});
}

void poll_now() {
  is_due = false;
  const Poll poll = own_poll;
  if (!poll) return;
  const InPoll in_poll;
  poll();
}

void poll_if_due() {
  if (is_due) poll_now();
}

bool is_polling() { return is_in_poll; }

}  // namespace tile
