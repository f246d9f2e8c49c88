// What the host can tell about views of one tensor, when it knows their offsets and strides.
#pragma once

#include "compiler/transform/pipeline_builder.h"

namespace tile::gradient {

// Whether no two share an element. They must lie apart in the tensor, or in each slice along one of
// its axes, as the queries, keys and values of one projection do.
ir::Value* are_apart(const ir::Builder& host, const std::vector<LaunchOperand>& views,
                     const LaunchOperand& tensor);

// Whether views that are apart leave out no element.
ir::Value* fill(const ir::Builder& host, const std::vector<LaunchOperand>& views,
                const LaunchOperand& tensor);

}  // namespace tile::gradient
