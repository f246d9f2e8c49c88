// The library's topics as text: for the manual, the REPL and editors.
#pragma once

#include "tools/reference/topics.h"

namespace tile {

// docs/reference.md.
std::string reference_page();

// The meaning and the example.
std::string markdown_of(const Topic& topic);

// Plain text. Throws a UserError if the library has no such name or module.
std::string help_on(const std::string& name);

}  // namespace tile
