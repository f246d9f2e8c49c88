// A dispatcher is a pipeline that runs in a kernel's place. It has the same parameters, estimates
// the time of each of some forms, and launches the fastest.
#pragma once

#include <span>

#include "compiler/dispatch/forms.h"

namespace tile {

struct Dispatcher {
  ir::Kernel pipeline;
  std::vector<Form> served;  // For each kernel that it launches, the first form that does.
};

// If every form would be refused, the first says why.
Dispatcher make_dispatcher(Forms& forms, std::span<const Form> among);

}  // namespace tile
