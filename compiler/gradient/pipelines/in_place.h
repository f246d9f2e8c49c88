// Launches that give a kernel one tensor twice. An adjoint is that of separate tensors.
#pragma once

#include "compiler/transform/pipeline_builder.h"

namespace tile::gradient {

using namespace ir;

// Whether the second parameter is written, and the first may be the same view.
bool may_be_one(const Kernel& kernel, int other, int written);

// Whether the kernel gives the same results when those two parameters are one tensor.
bool works_in_place(const Kernel& kernel, int input, int output);

// Where it does not, a launch gets a kernel that uses just one of the two, which is then `mut`. The
// pipeline is canonicalized.
void merge_launches_in_place(Kernel& pipeline);

// In a pipeline with the kernel's parameters: refuses a launch in which the kernel would not.
void require_separate_tensors(const Builder& host, const Kernel& kernel);

}  // namespace tile::gradient
