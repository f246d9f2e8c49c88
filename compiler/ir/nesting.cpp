#include "compiler/ir/nesting.h"

#include <algorithm>

namespace tile::ir {

void Nesting::note(const Region& region, const Op* owner) {
  for (const Value* argument : region.arguments) arguments_[argument] = {owner, &region};
  for (auto position = region.ops.begin(); position != region.ops.end(); ++position) {
    const Op& op = *position;
    const int number = static_cast<int>(ops_.size());
    Place& place = ops_[&op] = {owner, &region, position, number};
    for (const Region& inner : op.regions) note(inner, &op);
    place.last = static_cast<int>(ops_.size()) - 1;
  }
}

Cursor Nesting::cursor_in(const Region& region, const Op& op) const {
  const Place& place = of(op);
  if (place.region != &region) return cursor_in(region, *place.owner);
  auto& own = const_cast<Region&>(region);
  return {&own, own.ops.erase(place.position, place.position)};  // That only drops the const.
}

bool Nesting::encloses(const Op& outer, const Op* inner) const {
  return inner != nullptr && of(outer).first <= of(*inner).first &&
         of(*inner).first <= of(outer).last;
}

const Op* Nesting::enclosing_loop(const Op& op) const {
  const Op* owner = of(op).owner;
  return owner == nullptr || is_loop(*owner) ? owner : enclosing_loop(*owner);
}

std::vector<std::pair<Value*, bool>> Nesting::conditions_of(const Op& op) const {
  std::vector<std::pair<Value*, bool>> conditions;
  for (Place place = of(op); place.owner != nullptr; place = of(*place.owner)) {
    if (place.owner->kind == OpKind::If)
      conditions.emplace_back(IfOp(*place.owner).condition(),
                              place.region == &IfOp(*place.owner).then());
  }
  return conditions;
}

bool Nesting::stays_put(const Op& access, const Op& op) const {
  return std::ranges::none_of(address_of(access),
                              [&](const Value* value) { return is_defined_in(value, op); });
}

}  // namespace tile::ir
