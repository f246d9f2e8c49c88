// Questions about ops, and ways to walk them.
#pragma once

#include <functional>
#include <span>
#include <string_view>
#include <unordered_map>

#include "compiler/ir/views.h"

namespace tile::ir {

std::string_view name_of(OpKind kind);

std::optional<Scalar> constant_of(const Value* value);
std::optional<int64_t> constant_int(const Value* value);
bool is_defined_by(const Value* value, OpKind kind);
bool is_computed_by(const Value* value, ScalarOp kind);
bool is_finite_constant(const Value* value);
bool is_zero_tile(const Value* tile);

// Whether the op, or one inside it, must stay even when its results are unused.
bool has_effects(const Op& op);
bool is_access(const Op& op);
bool writes_memory(const Op& op);  // Of the op itself.
bool uses_stages(const Op& op);
bool is_loop(const Op& op);
// Whether threads may take different paths through the op's regions.
bool has_varying_control(const Op& op);
// Whether it has a tile among its operands or results.
bool involves_tiles(const Op& op);

bool computes(const Op& op, ScalarOp kind);
bool is_atomic(const Op& op, AtomicOp kind);
bool is_relaxed_atomic(const Op& op);
// Whether it is a For with no early exit.
bool runs_to_its_end(const Op& op);
// The same, and it counts up by a known step.
bool is_counted_loop(const Op& op);

// All that an access needs besides its data.
struct Address {
  Values operands;
  Access access;
};
// An access's positions, extents and strides.
Values address_of(const Op& access);
std::vector<Type> types_of(const Values& values);
Values joined(Values first, const Values& second);

const Op& grid_of(const Kernel& kernel);
// The op that makes the tile of most elements; null if there is no tile.
const Op* largest_tile(const Kernel& kernel);
// The most elements that a tile among the op's operands and results has; 0 without tiles.
int64_t largest_size(const Op& op);

bool contains(const Region& region, OpKind kind);
// Values that are never used are left out.
std::unordered_map<const Value*, int> count_uses(const Kernel& kernel);

// Visits each op, then those inside it.
void walk(Region& region, const std::function<void(Op&)>& visit);
void walk(const Region& region, const std::function<void(const Op&)>& visit);
// Visits every value that the op uses, inside its regions too.
void for_each_use(Op& op, const std::function<void(Value*&)>& visit);
void for_each_use(const Op& op, const std::function<void(Value*)>& visit);

}  // namespace tile::ir
