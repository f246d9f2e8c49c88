#include "compiler/analysis/nesting.h"

#include <algorithm>
#include <unordered_set>

#include "compiler/ir/op_table.h"

namespace tile {

using namespace ir;

void Nesting::note(const Region& region, const Op* owner) {
  for (const Value* argument : region.arguments) values_[argument] = {owner, &region};
  for (const Op& op : region.ops) {
    const int number = static_cast<int>(ops_.size());
    Place& place = ops_[&op] = {owner, &region, number};
    for (const Region& inner : op.regions) note(inner, &op);
    place.last = static_cast<int>(ops_.size()) - 1;
    for (const Value* result : op.results) values_[result] = place;
  }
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
      conditions.emplace_back(place.owner->operands[0],
                              place.region == place.owner->regions.data());
  }
  return conditions;
}

bool Nesting::stays_put(const Op& access, const Op& op) const {
  return std::ranges::none_of(address_of(access),
                              [&](const Value* value) { return is_defined_in(value, op); });
}

Values address_of(const Op& access) {
  return {access.operands.begin(), access.operands.end() - std::ssize(data_of(access))};
}

bool is_fixed(const Value* value) {
  std::unordered_set<const Value*> seen{value};
  for (std::vector pending{value}; !pending.empty();) {
    const Op* op = pending.back()->definition;
    pending.pop_back();
    if (op == nullptr || (!has_trait(*op, kLaunchInput) && op->kind != OpKind::Compute))
      return false;
    for (const Value* operand : op->operands) {
      if (seen.insert(operand).second) pending.push_back(operand);
    }
  }
  return true;
}

Value* copy_fixed(Writer& out, const Value* value, ValueMap& copies) {
  if (copies.contains(value)) return copies.at(value);
  for (const Value* operand : value->definition->operands) copy_fixed(out, operand, copies);
  return clone(out.kernel, *value->definition, *out.region, out.region->ops.end(), copies).result();
}

}  // namespace tile
