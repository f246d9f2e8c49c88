// Editing, history and completion, from libedit. On a system without it, lines are read as they
// come.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace tile {

// libedit's state is global, so there is one of these at a time.
class LineEditor {
 public:
  using Words = std::function<std::vector<std::string>()>;

  // Tab completes `words`, and after `:load` the names of files.
  explicit LineEditor(Words words);

  // Nothing at the end of the input, or after a signal.
  std::optional<std::string> read(const char* prompt);
  void remember(const std::string& entry);

 private:
  std::string history_path_;
};

}  // namespace tile
