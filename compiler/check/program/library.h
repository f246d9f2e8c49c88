// The standard library, which is embedded in the compiler: stdlib/*.tile is the prelude, and
// stdlib/modules/NAME.tile is what `import NAME;` loads.
#pragma once

#include <span>

#include "compiler/check/program/module.h"

namespace tile::check {

struct EmbeddedFile {
  std::string_view path;  // From the repository's root.
  const char* text;
};

// Front.cmake writes its definition.
std::span<const EmbeddedFile> embedded_files();

// Only the declarations that a program uses are ever parsed, so a larger prelude costs nothing.
const Symbol* find_in_prelude(std::string_view name);
std::vector<std::string_view> prelude_names();

const EmbeddedFile* find_library_module(std::string_view name);

}  // namespace tile::check
