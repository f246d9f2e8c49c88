// Values that the host can compute before a launch, without following any control flow.
#pragma once

#include "compiler/ir/builder.h"

namespace tile {

// Whether it follows from constants, sizes, strides and scalar parameters by arithmetic alone.
bool host_can_compute(const ir::Value* value);
// Writes such a value again, perhaps in another kernel with the same parameters.
ir::Value* copy_for_host(ir::Builder& out, const ir::Value* value, ir::ValueMap& copies);

}  // namespace tile
