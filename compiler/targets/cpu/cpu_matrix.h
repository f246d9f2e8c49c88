#pragma once

#include "compiler/lower/matrix/matrix_primitives.h"

namespace tile {

// Calls the function at this offset of CpuServices, for the running thread.
using ServiceCaller = std::function<void(size_t offset, lower::Items arguments)>;

std::unique_ptr<lower::MatrixPrimitives> cpu_matrix_primitives(lower::Primitives& device,
                                                               lower::Builder& builder,
                                                               ServiceCaller call_service);

}  // namespace tile
