#include "compiler/transform/nest_writer.h"

#include <algorithm>
#include <ranges>

#include "compiler/analysis/backward_slice.h"
#include "compiler/analysis/host_values.h"
#include "compiler/analysis/loop_range.h"
#include "compiler/analysis/program_order.h"
#include "compiler/transform/write_sum.h"

namespace tile {
namespace {

using namespace ir;
using enum ScalarOp;

// Such a tile costs nothing where it is used, and registers wherever it waits.
bool is_made_at_its_use(const Op& op) {
  return op.kind == OpKind::Splat || op.kind == OpKind::Iota || op.kind == OpKind::Broadcast ||
         op.kind == OpKind::Permute;
}

}  // namespace

std::optional<std::pair<Op*, size_t>> load_of_factor(const Op& product, int side) {
  int axis = side;
  Op* load = MatmulOp(product).factors()[side]->definition;
  while (load != nullptr && (load->kind == OpKind::Permute || computes(*load, Convert))) {
    if (load->kind == OpKind::Permute) axis = load->get<Axes>()[axis];
    load = source_of(*load)->definition;
  }
  if (load == nullptr || load->kind != OpKind::Load ||
      constant_of(AccessOp(*load).fill()) != Scalar{load->result()->type.element, 0})
    return std::nullopt;
  const auto& axes = load->get<Access>().axes;
  return std::pair(load, std::ranges::find(axes, axis, &AccessAxis::tile_axis) - axes.begin());
}

NestWriter::NestWriter(const Ownership& source, const std::vector<OwnerAxis>& owners, Values places,
                       const Builder& out)
    : source_(source),
      owners_(owners),
      places_(std::move(places)),
      out_(out),
      levels_{{&out.region(), out.region().ops.end()}} {
  for (size_t i = 0; i < places_.size(); ++i) {
    const OwnerAxis& owner = owners[i];
    if (owner.moves()) continue;
    const Value* old = owner.kind == OwnerAxis::Kind::Same ? owner.index : owner.part->result();
    copies_[old] = out.convert(places_[i], old->type.element);
    level_of_[old] = 0;
  }
}

Builder NestWriter::at(size_t level) const {
  Builder out(out_.kernel(), *levels_[level].region, levels_[level].end);
  out.set_span(out_.span());
  return out;
}

const OwnerAxis* NestWriter::owner_of(const Value* index) const {
  const auto found = std::ranges::find(owners_, index, &OwnerAxis::index);
  return found != owners_.end() ? &*found : nullptr;
}

NestWriter::Placed NestWriter::get(const Value* old) {
  if (level_of_.contains(old)) return {copies_.at(old), level_of_.at(old)};
  const auto slid = std::ranges::find_if(owners_, [&](const OwnerAxis& owner) {
    return owner.kind == OwnerAxis::Kind::Slid && owner.part->result() == old;
  });
  const OwnerAxis* owner = slid != owners_.end() ? &*slid : owner_of(old);
  Placed placed{};
  if (owner != nullptr && owner->moves()) {
    placed = undo_shift(*owner);
    placed.value = at(placed.level).convert(placed.value, old->type.element);
  } else if (old->definition == nullptr || old->definition->kind == OpKind::Tid) {
    placed = open_loop(old);
  } else {
    return copy(old);
  }
  copies_[old] = placed.value;
  level_of_[old] = placed.level;
  return placed;
}

// What the index, or the origin of its window, must be for the add to go to the block's own.
NestWriter::Placed NestWriter::undo_shift(const OwnerAxis& owner) {
  size_t level = 0;
  for (const Value* term : keys_in_order(source_.nesting(), owner.shift.terms))
    level = std::max(level, get(term).level);
  const Builder out = at(level);
  Value* place = places_[&owner - owners_.data()];
  Value* length = out.integer(place->type.element, AccessOp(*add_).length(owner.axis));
  Value* shift = write_sum(out, source_.nesting(), owner.shift,
                           [&](const Value* term) { return value(term); });
  return {owner.kind == OwnerAxis::Kind::Slid ? out(Sub, {out(Mul, {place, length}), shift})
                                              : out(Sub, {place, out(Div, {shift, length})}),
          level};
}

NestWriter::Placed NestWriter::copy(const Value* old) {
  const Op& op = *old->definition;
  size_t level = 0;
  for_each_use(op, [&](const Value* used) {
    if (!source_.nesting().is_defined_in(used, op)) level = std::max(level, get(used).level);
  });
  if (is_made_at_its_use(op)) level = innermost();
  // --check would report a scalar that is read out of range, so it stays under its conditions.
  if (const Nesting::Place& place = source_.nesting().of(op);
      (place.owner != nullptr || entered_.contains(place.region)) &&
      (!op.regions.empty() || (is_access(op) && !involves_tiles(op)))) {
    level =
        std::max(level, entered_.contains(place.region) ? entered_.at(place.region) : innermost());
  }
  Op& again = at(level).copy(op, copies_);
  for (Region& inner : again.regions)
    remove_ops(inner, [](const Op& each) { return writes_memory(each); });
  for (const Value* result : op.results) level_of_[result] = level;
  return {copies_.at(old), level};
}

NestWriter::Placed NestWriter::open_loop(const Value* index) {
  Value* count = value(source_.count_of(index));
  const OwnerAxis* owner = owner_of(index);
  Value* divisor = owner != nullptr ? value(owner->part->operands[1]) : nullptr;
  Builder out = at(innermost());
  Values bounds{out.number_like(count, 0), count, out.number_like(count, 1)};
  if (owner != nullptr && owner->kind == OwnerAxis::Kind::Remainder) {
    bounds = {value(owner->part->result()), count, divisor};
  } else if (owner != nullptr) {
    bounds[0] = out(Mul, {value(owner->part->result()), divisor});
    bounds[1] = out(Add, {bounds[0], out(Min, {divisor, out(Sub, {count, bounds[0]})})});
  }
  Op& loop = out.loop(bounds, {}, [](const Values&) { return Values(); });
  --levels_.back().end;
  levels_.push_back({loop.regions.data(), loop.regions[0].ops.end()});
  return {ForOp(loop).index(), innermost()};
}

// The rest of the condition's level goes into a branch.
void NestWriter::guard(Placed condition) {
  Level& level = levels_[condition.level];
  Op& branch = at(condition.level).add(OpKind::If, {condition.value}, {});
  branch.regions.resize(2);
  Region& then = IfOp(branch).then();
  then.ops.splice(then.ops.end(), level.region->ops, level.end, level.region->ops.end());
  level = {&then, then.ops.begin()};
  guarded_ = std::max(guarded_, condition.level);
}

// Each part of a conjunction may bound another loop.
void NestWriter::guard(const Value* condition, bool holds) {
  if (is_computed_by(condition, holds ? And : Or)) {
    for (const Value* part : condition->definition->operands) guard(part, holds);
    return;
  }
  const Placed placed = get(condition);
  guard({holds ? placed.value : at(placed.level)(Not, {placed.value}), placed.level});
}

void NestWriter::guard_range(const OwnerAxis& owner) {
  const Placed index = get(owner.index);
  if (owner.shift != Affine{}) {
    const Builder out = at(index.level);
    guard({out(Ge, {index.value, out.number_like(index.value, 0)}), index.level});
  }
  // Where the shift is the loop's own start, both move with the block. Only its end is then tested,
  // which changes one way.
  const auto range = range_behind(source_.count_of(owner.index));
  if (range && range->low != nullptr && range->step == AccessOp(*add_).length(owner.axis) &&
      affine_form(range->low, Affine::Wrapping::RuledOut) == owner.shift) {
    const Placed high = get(range->high);
    const Builder out = at(high.level);
    Value* place = out.convert(places_[&owner - owners_.data()], ScalarType::I64);
    Value* origin = out(Mul, {place, out.integer(ScalarType::I64, range->step)});
    return guard({out(Lt, {origin, high.value}), high.level});
  }
  const Placed count = get(source_.count_of(owner.index));
  const size_t level = std::max(index.level, count.level);
  guard({at(level)(Lt, {index.value, count.value}), level});
}

// Whether a factor of the product is zeros wherever the index is out of range, and a few short
// loops make the shift. Then all blocks may as well take the same iterations, as a convolution's
// do.
bool NestWriter::is_zero_out_of_range(const OwnerAxis& owner) const {
  constexpr int64_t kFewShifts = 7;
  const Value* added = AccessOp(*add_).written();
  if (!is_defined_by(added, OpKind::Matmul) ||
      !is_zero_tile(MatmulOp(*added->definition).accumulator()))
    return false;
  const bool is_near = std::ranges::all_of(owner.shift.terms, [&](const auto& term) {
    return term.first->definition == nullptr && std::abs(term.second) == 1 &&
           constant_int(source_.count_of(term.first)).value_or(kFewShifts + 1) <= kFewShifts;
  });
  // Nothing else may be read for such an index.
  BackwardSlice sources(source_.body());
  sources.add(added);
  const bool is_safe = std::ranges::all_of(sources.ops(), [](const Op* op) {
    return !is_access(*op) ||
           (involves_tiles(*op) && std::ranges::all_of(AccessOp(*op).axes(), &AccessAxis::bounded));
  });
  for (int side = 0; is_near && is_safe && side < 2; ++side) {
    const auto factor = load_of_factor(*added->definition, side);
    for (size_t axis = 0; factor && axis < AccessOp(*factor->first).axes().size(); ++axis) {
      const AccessOp load(*factor->first);
      if (load.position(axis) == owner.index && load.axes()[axis].bounded &&
          load.length(axis) == 1 && load.extent(axis) == source_.count_of(owner.index))
        return true;
    }
  }
  return false;
}

Values NestWriter::address_of(const Op& add) {
  Values address = ir::address_of(add);
  for (size_t i = 0; i < address.size(); ++i) {
    const auto owner = std::ranges::find_if(
        owners_, [&](const OwnerAxis& each) { return each.moves() && 3 * each.axis == i; });
    if (owner == owners_.end()) {
      address[i] = value(address[i]);
      continue;
    }
    Value* place = places_[owner - owners_.begin()];
    Value* length = at(0).integer(place->type.element, AccessOp(add).length(owner->axis));
    address[i] = at(0)(Mul, {place, length});
  }
  return address;
}

// A slid window may reach past the first or the last of the old ones, where nothing was added.
Value* NestWriter::within_old_windows(const OwnerAxis& owner, const Op& add, Value* added) {
  using enum ScalarType;
  const int side = AccessOp(add).axes()[owner.axis].tile_axis;
  Value* origin = value(owner.part->result());
  const Placed count = get(source_.count_of(owner.index));
  const auto end_of = [&](const Builder& out, Value* windows) {
    return out(Mul, {out.convert(windows, I64), out.integer(I64, added->type.shape[side])});
  };
  // A product's rows are zeros where those of its factor are, which keeps it off the registers.
  const Op* product = added->definition;
  const auto factor =
      is_defined_by(added, OpKind::Matmul) && is_zero_tile(MatmulOp(*product).accumulator())
          ? load_of_factor(*product, side)
          : std::nullopt;
  if (factor && host_can_compute(count.value) &&
      AccessOp(*factor->first).position(factor->second) == origin) {
    const Nesting nesting(out_.region());
    const Cursor load = nesting.cursor_in(*nesting.of(*factor->first).region, *factor->first);
    Builder out(out_.kernel(), *load.region, load.op);
    ValueMap copies;
    Value* end =
        out(Max, {end_of(out, copy_for_host(out, count.value, copies)), out.integer(I64, 0)});
    Value*& extent = AccessOp(*load.op).extent(factor->second);
    extent = out.convert(out(Min, {out.convert(extent, I64), end}), extent->type.element);
    return added;
  }
  const Builder out = at(innermost());
  Value* own = out(Add, {out.convert(origin, I64), out.iota(added->type.shape, side, I64)});
  Value* inside =
      out(And, {out(Ge, {own, out.integer(I64, 0)}), out(Lt, {own, end_of(out, count.value)})});
  return out.where(inside, added);
}

// Products that need no arithmetic between them come together, so that they can run at once. Of the
// later ones, that with the shortest way starts first, but its factor is rounded last: until then
// the others still need it unrounded.
void NestWriter::copy_products(const std::vector<const Op*>& adds) {
  BackwardSlice needed(source_.body());
  for (const Op* add : adds) needed.add(*add);
  for (const Op& op : source_.nesting().of(*add_).region->ops) {
    if (op.kind == OpKind::Matmul && needed.contains(op) && load_of_factor(op, 0) &&
        load_of_factor(op, 1))
      get(op.result());
  }
  std::multimap<int64_t, const Op*> by_products_behind;
  for (const Op* add : adds) {
    const Value* added = AccessOp(*add).written();
    while (is_computed_by(added, Mul)) added = source_of(*added->definition);
    if (!is_defined_by(added, OpKind::Matmul)) continue;
    BackwardSlice sources(source_.body());
    sources.add(added);
    by_products_behind.emplace(std::ranges::count(sources.ops(), OpKind::Matmul, &Op::kind),
                               added->definition);
  }
  for (const Op* product : by_products_behind | std::views::values) {
    const Value* factor = MatmulOp(*product).a();
    while (is_defined_by(factor, OpKind::Permute) || is_computed_by(factor, Convert))
      factor = source_of(*factor->definition);
    get(factor);
  }
  for (const Op* product : by_products_behind | std::views::values | std::views::reverse) {
    for (const Value* operand : product->operands) get(operand);
  }
  for (const Op* product : by_products_behind | std::views::values) get(product->result());
}

std::vector<const Op*> NestWriter::write(const std::vector<const Op*>& adds,
                                         const std::vector<const Op*>& guests) {
  add_ = adds[0];
  out_.set_span(add_->span);
  std::vector<Values> addresses;
  for (const Op* add : adds) addresses.push_back(address_of(*add));

  // Other accesses at an add's position then stay put too, however the shift changes.
  for (const OwnerAxis& owner : owners_) {
    if (owner.kind != OwnerAxis::Kind::Shifted) continue;
    const Value* position = AccessOp(*add_).position(owner.axis);
    if (position == owner.index || level_of_.contains(position)) continue;
    copies_[position] = addresses[0][3 * owner.axis];
    level_of_[position] = 0;
  }

  const auto enter = [&](const Value* index) {
    const OwnerAxis* owner = owner_of(index);
    if (owner != nullptr && owner->kind == OwnerAxis::Kind::Shifted) {
      if (adds.size() > 1 || !guests.empty() || !is_zero_out_of_range(*owner))
        return guard_range(*owner);
    }
    const bool slides = owner != nullptr && owner->kind == OwnerAxis::Kind::Slid;
    guarded_ = std::max(guarded_, get(slides ? owner->part->result() : index).level);
  };
  for (const Value* index : source_.indices_around(*add_)) {
    if (index->definition != nullptr) enter(index);
  }
  // A shifted point may lie outside the old grid, and then not even the top region ran.
  if (std::ranges::any_of(owners_, [](const OwnerAxis& owner) {
        return owner.kind == OwnerAxis::Kind::Shifted && owner.index->definition != nullptr;
      }))
    entered_[&source_.body()] = guarded_;
  std::vector<Nesting::Place> path;
  const Nesting& nesting = source_.nesting();
  for (auto place = nesting.of(*add_); place.owner; place = nesting.of(*place.owner))
    path.push_back(place);
  for (const Nesting::Place& place : std::views::reverse(path)) {
    if (place.owner->kind == OpKind::For) {
      enter(ForOp(*place.owner).index());
    } else {
      guard(IfOp(*place.owner).condition(), place.region == place.owner->regions.data());
    }
    entered_[place.region] = guarded_;
  }

  // A guest's result goes to memory while the last product runs.
  std::vector<const Op*> all = guests;
  all.insert(all.end(), adds.begin(), adds.end());
  copy_products(all);
  std::vector<const Op*> written;
  for (size_t i = 0; i < adds.size(); ++i) {
    Value* added = value(AccessOp(*adds[i]).written());
    for (const OwnerAxis& owner : owners_) {
      if (owner.kind == OwnerAxis::Kind::Slid) added = within_old_windows(owner, *adds[i], added);
    }
    written.push_back(&at(innermost())
                           .add(OpKind::Atomic, joined(addresses[i], {added}), {added->type},
                                adds[i]->attribute));
  }
  for (const Op* guest : guests) {
    Values operands;
    for (const Value* operand : guest->operands) operands.push_back(value(operand));
    at(innermost()).add(OpKind::Atomic, operands, types_of(guest->results), guest->attribute);
  }
  return written;
}

}  // namespace tile
