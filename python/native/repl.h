// The REPL's session in a Python process, for notebooks.
#pragma once

#include <mutex>
#include <sstream>

#include "python/native/errors.h"
#include "tools/repl/session.h"

namespace tile::python {

class Repl {
 public:
  // An entry or a command. What it prints goes to Python's standard output.
  void obey(const std::string& input);
  // The layout that `:layout` would draw.
  Layout layout(const std::string& expression);

 private:
  void run(const std::function<void()>& work);

  std::mutex busy_;
  std::stringstream out_, err_;
  Console console_{out_, out_, err_};
  Session session_{{}, console_};
};

}  // namespace tile::python
