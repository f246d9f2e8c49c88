#pragma once

#include <span>

#include "compiler/dispatch/forms.h"

namespace tile {

constexpr int kUsualProcessors = 132;  // Where the GPU is not known.

struct FormsExplained {
  Form shown;  // The one whose lines --explain tells: the fastest, or else a usual one.
  std::string text;
};

FormsExplained explain_forms(Forms& forms, std::span<const Form> among);

}  // namespace tile
