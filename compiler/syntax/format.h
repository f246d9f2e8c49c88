// The formatter changes only the space between tokens and comments. The author's line breaks stay,
// and a line that is too long gets more. Every other space follows from the tokens and the breaks,
// so formatting twice changes nothing.
#pragma once

#include <optional>
#include <string>

#include "compiler/diagnostics/diagnostic.h"

namespace tile {

// Nothing if the file has a syntax error.
std::optional<std::string> format_source(const SourceFile& source, Diagnostics& diagnostics);

}  // namespace tile
