#pragma once

#include "compiler/driver/compilation.h"
#include "compiler/gradient/gradient.h"

namespace tile {

// In place of Compilation::check. The bindings are those of the forward launch.
Adjoint check_adjoint(Compilation& compilation, const std::string& kernel, Bindings bindings,
                      const GradientRequest& request);
TrainingPair check_training_pair(Compilation& compilation, const std::string& kernel,
                                 Bindings bindings, const GradientRequest& request);

}  // namespace tile
