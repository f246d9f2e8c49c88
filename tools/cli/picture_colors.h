#pragma once

#include <string>
#include <string_view>

namespace tile {

// Gives each warp a colour in the lines that are rows of a layout's picture, such as "T0:0 T32:0".
// Kernels print pictures as plain text, since compiled code cannot know where its output will go.
std::string color_pictures(std::string_view text);

}  // namespace tile
