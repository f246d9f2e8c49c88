// Where the factors of products come from.
#pragma once

#include "compiler/ir/builder.h"
#include "compiler/ir/nesting.h"

namespace tile {

std::vector<ir::Cursor> find_products(ir::Region& region);
// Whether it starts more wgmma than attention's two, as attention's adjoint does.
bool has_many_products(const ir::Region& region);

// The Load that gives the matrix, perhaps transposed or with its leading axes merged; null if it is
// computed.
ir::Op* source_load(const ir::Value* matrix);
// The Load, perhaps transposed or converted, if it can be loaded a part at a time.
ir::Op* splittable_load(const ir::Value* matrix);
// Loads that part of such a matrix, at the end of the builder's region.
ir::Value* load_part(const ir::Builder& out, ir::Value* matrix, int axis, ir::Value* offset,
                     int64_t length);

}  // namespace tile
