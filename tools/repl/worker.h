// Nothing can stop a running kernel but the end of its process. So the REPL's inputs are carried
// out by a forked copy of its session, and the original only follows the changes that come back.
// When Ctrl-C or a crash ends the copy, the next input forks another, and nothing else is lost.
#pragma once

#include <sys/types.h>

#include "tools/repl/session.h"

namespace tile {

class Worker {
 public:
  // The session's console must be the process's own streams.
  explicit Worker(Session& session) : session_(session) {}
  ~Worker() { stop(); }
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;

  // Gives an ExitStatus.
  int obey(const std::string& input);

 private:
  void start();
  int stop();

  Session& session_;
  pid_t process_ = 0;
  int socket_ = -1;
};

}  // namespace tile
