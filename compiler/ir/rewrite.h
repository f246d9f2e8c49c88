// Changes and copies ops that exist. builder.h makes new ones.
#pragma once

#include "compiler/ir/query.h"

namespace tile::ir {

// Visits the ops inside one before the op itself. The visit may remove its op.
void rewrite(Region& region, const std::function<void(Region&, Position)>& visit);
// At any depth. Nothing may use their results.
void remove_ops(Region& region, const std::function<bool(const Op&)>& is_unwanted);

using ValueMap = std::unordered_map<const Value*, Value*>;

// Values that are not in the map stand for themselves.
Value* lookup(const ValueMap& map, Value* value);
void replace_uses(Region& region, const ValueMap& map);
// Removes an op, whose results `values` now give, and gives the next position.
Position replace_op(Region& region, Position op, const Values& values);

Value* add_result(Kernel& kernel, Op& op, const Type& type);
// Makes a loop carry one more value, and gives it as the body sees it. The caller yields the next.
Value* add_carried(Kernel& kernel, Op& loop, Value* initial);
// Removes the results of an If or a loop that are not wanted, with what yields and carries them.
void drop_results(Op& op, const std::function<bool(size_t)>& is_wanted);
// New values with the types, layouts and levels of `models`.
Values values_like(Kernel& kernel, const Values& models, Op* definition);

// Copies an op to before `position` with its uses mapped, and adds what it defines to the map.
Op& clone(Kernel& kernel, const Op& op, Region& into, Position position, ValueMap& map);
Kernel clone(const Kernel& kernel);

}  // namespace tile::ir
