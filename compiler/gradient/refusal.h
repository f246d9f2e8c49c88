#pragma once

#include "compiler/diagnostics/diagnostic.h"

namespace tile::gradient {

// The advice says how to write it so that it has a gradient.
inline CompileError refusal(Span span, const std::string& problem, const std::string& advice) {
  return CompileError("no-gradient", span, "there is no gradient: " + problem).note(advice);
}

inline CompileError through_bits(Span span) {
  return refusal(span, "this float is made from the bits of another",
                 "give the function that does so a `grad` clause, or `detach` what goes into it");
}

}  // namespace tile::gradient
