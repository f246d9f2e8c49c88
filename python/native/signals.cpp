#include "python/native/signals.h"

#include <nanobind/nanobind.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace tile::python {
namespace {

// Python runs its handlers in no other. The thread that forks becomes the child's main one.
bool is_main_thread() {
  thread_local bool is_main = syscall(SYS_gettid) == getpid();
  [[maybe_unused]] static const int once = pthread_atfork(nullptr, nullptr, [] { is_main = true; });
  return is_main;
}

void run_handlers() {
  const nanobind::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) throw nanobind::python_error();
}

}  // namespace

SignalsHandled::SignalsHandled(bool on_cpu) {
  if (on_cpu && is_main_thread()) interruptible_.emplace(run_handlers);
}

}  // namespace tile::python
