// The text of an `asm` clause goes into the kernel's PTX, and the compiler takes it for a function
// of its operands. So it must be nothing else:
//
//   .reg .pred p;  setp.lt.f32 p, $1, $2;  @p mov.f32 $0, $1;  @!p mov.f32 $0, $2;
//
// It has only declarations of registers, and instructions that compute. Those name only the
// operands, numbers and the text's own registers. Types and modifiers are left to the assembler.
#pragma once

#include <string>
#include <string_view>

#include "compiler/diagnostics/source.h"

namespace tile::check {

// Gives the text on one line, without braces around it, or throws at `span`.
std::string checked_assembly(std::string_view text, Span span, size_t results, size_t parameters);

}  // namespace tile::check
