// How the tools talk to the user, and how they end.
#pragma once

#include <functional>
#include <iosfwd>
#include <map>
#include <stdexcept>
#include <string>

#include "compiler/diagnostics/diagnostic.h"

namespace tile {

enum ExitStatus : int { kSuccess = 0, kUserError = 1, kWrongUsage = 2, kBugInTile = 70 };

constexpr std::string_view kAskForReport =
    "This is a bug in Tile. Please report it, with the command and the source.\n";

class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Results go to `out`, and everything else to `err`.
struct Console {
  std::istream& in;
  std::ostream& out;
  std::ostream& err;
  bool interactive = false;
  bool color_out = false;
  bool color_err = false;
  bool err_is_terminal = false;
  // Text that is not on disk, by the path that locations give it.
  std::map<std::string, std::string> typed_sources;
  mutable size_t status_width = 0;

  // A kernel's output. On a terminal, the pictures of layouts in it are coloured by warp.
  void print(std::string_view text) const;
  void show(const Diagnostic& diagnostic) const;
  void note(std::string_view message) const;
  // A line that only a terminal gets, and that the next status or message replaces.
  void set_status(std::string_view text) const;
};

// Turns whatever `action` throws into a message and an exit status.
int report_failures(const Console& console, std::string_view tool,
                    const std::function<int()>& action);

}  // namespace tile
