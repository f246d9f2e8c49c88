// Draws which thread and item hold each coordinate. For `threads(2, 2) * items(1, 2)`:
//
//   T0:0 T0:1 T1:0 T1:1
//   T2:0 T2:1 T3:0 T3:1
//
// Where several threads hold copies, the lowest is named and a `+` follows.
#pragma once

#include <string>

#include "compiler/layout/layout.h"

namespace tile {

// A line for each row, with no newline after the last, and an empty line between the planes of a
// higher rank.
std::string draw_text(const Layout& layout);

// A whole SVG file. Hue tells warps apart (threads, if there is one warp), and shade neighbours.
std::string draw_svg(const Layout& layout);

}  // namespace tile
