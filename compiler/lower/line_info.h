// Source lines on instructions, which profilers and sanitizers show.
#pragma once

#include "compiler/lower/primitives.h"

namespace tile::lower {

// Lets the function's instructions have lines.
void enable_lines(llvm::Function& function, Span span);
// For what the builder emits next. Does nothing in a function without lines.
void set_line(Builder& builder, Span span);

}  // namespace tile::lower
