// Questions about ops, and ways to walk and copy them.
#pragma once

#include <functional>
#include <span>
#include <string_view>
#include <unordered_map>

#include "compiler/ir/ir.h"

namespace tile::ir {

std::string_view name_of(OpKind kind);

std::optional<Scalar> constant_of(const Value* value);
std::optional<int64_t> constant_int(const Value* value);
bool is_defined_by(const Value* value, OpKind kind);

// Whether the op, or one inside it, must stay even when its results are unused.
bool has_effects(const Op& op);
bool is_access(const Op& op);
bool writes_memory(const Op& op);  // Of the op itself.
bool uses_staging(const Op& op);
bool is_loop(const Op& op);
// Whether threads may take different paths through the op's regions.
bool has_varying_control(const Op& op);
// Whether it has a tile among its operands or results.
bool involves_tiles(const Op& op);

// An access's operands.
inline Value* position_of(const Op& op, size_t axis) { return op.operands[3 * axis]; }
inline Value* extent_of(const Op& op, size_t axis) { return op.operands[3 * axis + 1]; }
inline Value* stride_of(const Op& op, size_t axis) { return op.operands[3 * axis + 2]; }
std::span<Value* const> data_of(const Op& op);
// The value that an access moves: its result if it has one, else what it stores.
Value* accessed_value(const Op& op);

// A loop's carried values: as given, as its region sees them, and as its region yields them.
std::span<Value*> initial_values(Op& loop);
std::span<Value*> carried_arguments(Op& loop);
std::span<Value*> next_values(Op& loop);

const Op& grid_of(const Kernel& kernel);
// The op that makes the tile of most elements; null if there is no tile.
const Op* largest_tile(const Kernel& kernel);
// The most elements that a tile among the op's operands and results has; 0 without tiles.
int64_t largest_size(const Op& op);

int64_t bytes_of_shared_buffers(const Kernel& kernel);
bool contains(const Region& region, OpKind kind);
// Values that are never used are left out.
std::unordered_map<const Value*, int> count_uses(const Kernel& kernel);

// Visits each op, then those inside it.
void walk(Region& region, const std::function<void(Op&)>& visit);
void walk(const Region& region, const std::function<void(const Op&)>& visit);
// Visits every value that the op uses, inside its regions too.
void for_each_use(Op& op, const std::function<void(Value*&)>& visit);
void for_each_use(const Op& op, const std::function<void(Value*)>& visit);

// Removes the results of an If or a loop that are not wanted, with what yields and carries them.
void drop_results(Op& op, const std::function<bool(size_t)>& is_wanted);

using ValueMap = std::unordered_map<const Value*, Value*>;

// Values that are not in the map stand for themselves.
Value* lookup(const ValueMap& map, Value* value);
void replace_uses(Region& region, const ValueMap& map);
// Removes an op, whose results `values` now give, and gives the next position.
std::list<Op>::iterator replace_op(Region& region, std::list<Op>::iterator op,
                                   const Values& values);
// Copies an op to before `position` with its uses mapped, and adds what it defines to the map.
Op& clone(Kernel& kernel, const Op& op, Region& into, std::list<Op>::iterator position,
          ValueMap& map);
Kernel clone(const Kernel& kernel);

}  // namespace tile::ir
