// Stops a launch on the CPU from outside, as for Ctrl-C, with no test in the kernel's code.
//
// A thread has a *poll*: a function that throws if its launch should end. A signal (SIGURG, which
// is otherwise ignored) pauses the fiber that is running, and the thread calls the poll on its own
// stack. If that returns, the fiber goes on. If it throws, the fiber is dropped, which is safe
// because generated code holds no lock and owns nothing.
//
// No handler is installed until there is an Interruptible, so libtilert leaves signals alone.
#pragma once

#include <pthread.h>

#include <chrono>

namespace tile {

using Poll = void (*)();

constexpr std::chrono::milliseconds kPollInterval{100};

// While it exists, this thread's launches call `poll` about once in each kPollInterval, and throw
// what it throws once all their workers have stopped. A poll may launch, too.
class Interruptible {
 public:
  explicit Interruptible(Poll poll);
  ~Interruptible();
  Interruptible(const Interruptible&) = delete;
  Interruptible& operator=(const Interruptible&) = delete;

 private:
  Poll outer_;
};

// For a worker, which polls only when it is told to. It blocks the signals that are meant for the
// program's own threads.
void poll_on_request(Poll poll);
// The request is lost if the worker is not in generated code just then, so repeat it.
void request_poll(pthread_t worker);

// These do nothing on a thread without a poll.
void poll_now();
void poll_if_due();
// Whether the caller was called from a poll, and so is in the middle of another launch.
bool is_polling();

}  // namespace tile
