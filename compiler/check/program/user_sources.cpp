#include "compiler/check/program/user_sources.h"

#include "compiler/check/program/program.h"

namespace tile {

std::vector<const SourceFile*> user_sources(const Program& program) {
  std::vector<const SourceFile*> files;
  // Each module added its source as it was loaded.
  for (size_t i = 0; i < program.modules.size(); ++i) {
    if (!program.modules[i].is_library) files.push_back(&program.sources[i]);
  }
  return files;
}

}  // namespace tile
