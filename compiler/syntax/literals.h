#pragma once

// The values of literal tokens. These throw CompileError for one that has none.

#include <cstdint>
#include <string>

#include "compiler/diagnostics/source.h"

namespace tile::syntax {

uint64_t integer_value(Span token);
double float_value(Span token);
std::string string_value(Span token);

}  // namespace tile::syntax
