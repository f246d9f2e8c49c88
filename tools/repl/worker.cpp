#include "tools/repl/worker.h"

#include <fmt/format.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>
#include <ostream>
#include <utility>

#include "runtime/support/user_error.h"
#include "tools/cli/tool_main.h"
#include "tools/repl/commands.h"
#include "tools/repl/interrupt.h"

namespace tile {
namespace {

constexpr int kWaitMilliseconds = 100;

// The other process ended, or Ctrl-C came.
class Disconnected : public std::exception {};

class Channel {
 public:
  explicit Channel(int socket) : socket_(socket) {}

  void put(int64_t number) const { put_bytes(&number, sizeof number); }
  void put(const std::string& text) const {
    put(std::ssize(text));
    put_bytes(text.data(), text.size());
  }
  void put(const Change& change) const {
    put(change.threads);
    for (const std::string* text : {&change.device, &change.path, &change.text}) put(*text);
    put(std::ssize(change.results));
    for (const std::string& result : change.results) put(result);
  }

  // Ctrl-C may come just before a wait begins, so none is long.
  void await_reply() const {
    pollfd reply{socket_, POLLIN, 0};
    while (poll(&reply, 1, kWaitMilliseconds) <= 0) {
      if (is_interrupted()) throw Disconnected();
    }
  }

  int64_t number() const {
    int64_t number = 0;
    take_bytes(&number, sizeof number);
    return number;
  }
  std::string text() const {
    std::string text(number(), '\0');
    take_bytes(text.data(), text.size());
    return text;
  }
  Change change() const {
    Change change{static_cast<int>(number()), text(), text(), text()};
    change.results.resize(number());
    for (std::string& result : change.results) result = text();
    return change;
  }

 private:
  void put_bytes(const void* data, size_t size) const {
    if (std::cmp_not_equal(send(socket_, data, size, MSG_NOSIGNAL), size)) throw Disconnected();
  }
  void take_bytes(void* data, size_t size) const {
    if (size > 0 && std::cmp_not_equal(recv(socket_, data, size, MSG_WAITALL), size)) {
      throw Disconnected();
    }
  }

  int socket_;
};

[[noreturn]] void serve(Session& session, const Channel& channel) try {
  std::signal(SIGTERM, end_without_litter);
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  std::signal(SIGINT, SIG_IGN);  // At the prompt, Ctrl-C only clears the line.
  while (true) {
    const std::string input = channel.text();
    Change change;
    const int status = report_failures(session.console(), "tilerun", [&] {
      change = obey(session, input);
      return kSuccess;
    });
    session.console().out.flush();
    channel.put(status);
    if (status == kSuccess) channel.put(change);
  }
} catch (const Disconnected&) {
  _exit(kSuccess);
}

[[noreturn]] void cannot_start() {
  throw UserError(fmt::format("cannot start a process: {}", std::strerror(errno)));
}

}  // namespace

void Worker::start() {
  std::array<int, 2> sockets{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets.data()) != 0) cannot_start();
  session_.console().out.flush();
  const pid_t process = fork();
  if (process < 0) cannot_start();
  close(sockets[process == 0 ? 0 : 1]);
  if (process == 0) serve(session_, Channel(sockets[1]));
  process_ = process;
  socket_ = sockets[0];
}

// Gives the process's wait status.
int Worker::stop() {
  int status = 0;
  if (process_ == 0) return status;
  kill(process_, SIGTERM);
  shutdown(socket_, SHUT_RDWR);  // This ends one that still ignores the signal, as its parent may.
  while (waitpid(process_, &status, 0) < 0 && errno == EINTR) {
  }
  close(socket_);
  process_ = 0;
  return status;
}

int Worker::obey(const std::string& input) try {
  if (process_ == 0) start();
  const Channel channel(socket_);
  channel.put(input);
  channel.await_reply();
  const auto status = static_cast<int>(channel.number());
  if (status == kSuccess) session_.follow(channel.change());
  if (status == kBugInTile) stop();
  return status;
} catch (const Disconnected&) {
  const int status = stop();
  if (WIFEXITED(status)) return WEXITSTATUS(status);  // It has reported its own crash.
  session_.console().err << "\nstopped: the entry changed nothing\n";
  return kUserError;
} catch (const CompilationFailed&) {
  stop();
  session_.console().err << "an imported file changed while the entry ran, so it was not kept\n";
  return kUserError;
}

}  // namespace tile
