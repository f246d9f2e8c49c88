// Runs the tools inside the test's own process.
#pragma once

#include <sstream>

#include "tools/cli/tool_main.h"
#include "tools/compile/tilec.h"
#include "tools/run/tilerun.h"

namespace tile {

struct ToolResult {
  int status = 0;
  std::string out;
  std::string err;
};

inline ToolResult run_tool(Tool tool, const std::vector<std::string>& arguments) {
  std::istringstream in;
  std::ostringstream out;
  std::ostringstream err;
  Console console{in, out, err};
  const int status = tool(arguments, console);
  return {status, out.str(), err.str()};
}

}  // namespace tile
