#pragma once

#include "compiler/analysis/affine.h"
#include "compiler/ir/builder.h"
#include "compiler/ir/nesting.h"

namespace tile {

// Writes the sum in the index type. `now` gives what stands for each term.
ir::Value* write_sum(const ir::Builder& out, const ir::Nesting& nesting, const Affine& sum,
                     const std::function<ir::Value*(const ir::Value*)>& now);

}  // namespace tile
