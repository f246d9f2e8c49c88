#pragma once

#include <string_view>

namespace tile {

// Whether more lines must follow: a bracket or comment is open, the text ends in an operator, or a
// header such as `fn f(x)` still lacks its block.
bool is_unfinished(std::string_view entry);

}  // namespace tile
