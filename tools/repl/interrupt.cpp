#include "tools/repl/interrupt.h"

#include <csignal>

namespace tile {
namespace {

volatile std::sig_atomic_t interrupted = 0;

}  // namespace

void catch_interrupts() {
  struct sigaction action{};  // Without SA_RESTART.
  action.sa_handler = [](int) { interrupted = 1; };
  sigaction(SIGINT, &action, nullptr);
}

bool is_interrupted() { return interrupted != 0; }

void forget_interrupt() { interrupted = 0; }

}  // namespace tile
