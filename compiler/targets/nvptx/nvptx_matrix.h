#pragma once

#include "compiler/lower/matrix/matrix_primitives.h"

namespace tile {

std::unique_ptr<lower::MatrixPrimitives> nvptx_matrix_primitives(const Arch& arch,
                                                                 lower::Primitives& device,
                                                                 lower::Builder& builder);

}  // namespace tile
