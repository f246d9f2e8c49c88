#include "tools/cli/tool_main.h"

#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <iostream>

#include "runtime/support/temporary_path.h"

namespace tile {
namespace {

void report_crash(int /*signal*/) {
  remove_temporary_files();
  for (const std::string_view text :
       {std::string_view("internal error: a crash\n"), kAskForReport}) {
    if (write(STDERR_FILENO, text.data(), text.size()) < 0) break;
  }
  _exit(kBugInTile);
}

void catch_signals() {
  // The handler has a stack of its own, since the fault may be that the real one overflowed.
  static std::array<std::byte, 1 << 16> stack;
  stack_t alternate{};
  alternate.ss_sp = stack.data();
  alternate.ss_size = stack.size();
  sigaltstack(&alternate, nullptr);

  struct sigaction action{};
  action.sa_handler = report_crash;
  action.sa_flags = SA_ONSTACK;
  for (const int signal : {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP}) {
    sigaction(signal, &action, nullptr);
  }
  for (const int signal : {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU}) {
    // One that is ignored, as under nohup, stays so.
    if (std::signal(signal, end_without_litter) == SIG_IGN) std::signal(signal, SIG_IGN);
  }
  // These then come back as failed writes.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
}

bool wants_color(int descriptor) {
  const char* no_color = std::getenv("NO_COLOR");
  return isatty(descriptor) != 0 && !(no_color && *no_color);
}

}  // namespace

void end_without_litter(int signal) {
  remove_temporary_files();
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

int tool_main(Tool tool, int argc, char** argv) {
  catch_signals();
  Console console{.in = std::cin,
                  .out = std::cout,
                  .err = std::cerr,
                  .interactive = isatty(STDIN_FILENO) != 0 && isatty(STDOUT_FILENO) != 0,
                  .color_out = wants_color(STDOUT_FILENO),
                  .color_err = wants_color(STDERR_FILENO),
                  .err_is_terminal = isatty(STDERR_FILENO) != 0};
  return tool({argv + 1, argv + argc}, console);
}

}  // namespace tile
