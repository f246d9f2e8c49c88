// The files that tilec writes.
#pragma once

#include "compiler/check/check.h"

namespace tile {

struct Output {
  std::string path;
  std::string contents;
  bool is_header = false;
};

// A rule for make or ninja: `target` depends on the program's files.
std::string depfile(const std::string& target, const Program& program);

// All of them or none. None may replace a source of the program, a user's other sources
// or data, or another output.
void write_outputs(const std::vector<Output>& outputs, const Program& program);

}  // namespace tile
