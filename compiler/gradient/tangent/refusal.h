#pragma once

#include "compiler/diagnostics/diagnostic.h"

namespace tile::gradient {

// The advice says how to write it so that it has a tangent.
inline CompileError no_tangent(Span span, const std::string& problem, const std::string& advice) {
  return CompileError("no-tangent", span, "there is no tangent: " + problem).note(advice);
}

inline CompileError tangent_through_bits(Span span) {
  return no_tangent(
      span, "this float is made from the bits of another",
      "give the function that does so a `grad` clause, or `detach` what goes into it");
}

}  // namespace tile::gradient
