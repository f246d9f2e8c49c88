#pragma once

#include <string>
#include <string_view>

namespace tile {

// Whether more lines must follow: a bracket or comment is open, the text ends in an operator, or a
// header such as `fn f(x)` still lacks its block.
bool is_unfinished(std::string_view entry);

// The entry, with a `;` added if it ends in a binding or an import that lacks one.
std::string with_last_semicolon(std::string_view entry);

}  // namespace tile
