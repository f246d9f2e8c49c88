#include "compiler/analysis/ownership.h"

#include <algorithm>

#include "compiler/analysis/backward_slice.h"
#include "compiler/analysis/footprints.h"
#include "compiler/analysis/host_values.h"

namespace tile {
namespace {

using namespace ir;
using enum ScalarOp;

bool includes(const Ownership::Indices& all, const Ownership::Indices& some) {
  return std::ranges::includes(all, some);
}

}  // namespace

Ownership::Ownership(const Kernel& kernel)
    : kernel_(kernel),
      nesting_(kernel.body),
      axes_(kernel),
      tids_(grid_of(kernel).operands.size()) {
  walk(kernel.body, [&](const Op& op) {
    if (op.kind == OpKind::For) indices_[ForOp(op).index()] = {ForOp(op).index()};
    if (op.kind != OpKind::Tid) return;
    tids_.at(axis_of(op)) = op.result();
    indices_[op.result()] = {op.result()};
  });
}

std::vector<const Value*> Ownership::indices_around(const Op& op) const {
  std::vector<const Value*> indices = tids_;
  for (const Op* loop = nesting_.enclosing_loop(op); loop; loop = nesting_.enclosing_loop(*loop))
    indices.insert(indices.begin() + std::ssize(tids_), ForOp(*loop).index());
  return indices;
}

const Value* Ownership::count_of(const Value* index) const {
  return index->definition != nullptr ? grid_of(kernel_).operands[axis_of(*index->definition)]
                                      : ForOp(*nesting_.of(index).owner).stop();
}

const Ownership::Indices& Ownership::indices_in(const Value* value) const {
  if (indices_.contains(value)) return indices_.at(value);
  Indices found;
  if (const Op* op = value->definition) {
    for_each_use(*op, [&](const Value* used) {
      if (!nesting_.is_defined_in(used, *op)) found.merge(Indices(indices_in(used)));
    });
  }
  return indices_[value] = std::move(found);
}

Ownership::Indices Ownership::indices_in(const Affine& sum) const {
  Indices found;
  for (const auto& [term, factor] : sum.terms) found.merge(Indices(indices_in(term)));
  return found;
}

bool Ownership::depends_on_state(const Op& add) const {
  BackwardSlice slice(kernel_.body);
  slice.add(add);
  for (const Op* owner = nesting_.of(add).owner; owner; owner = nesting_.of(*owner).owner) {
    if (owner->kind == OpKind::If) continue;
    if (!runs_to_its_end(*owner) ||
        std::ranges::any_of(LoopOp(*owner).carried(), [&](Value* v) { return slice.contains(v); }))
      return true;
  }
  return false;
}

// Whether every add to the tensor has the same one.
bool Ownership::is_shared_position(const Op& add, size_t axis) const {
  return std::ranges::all_of(accesses_to(kernel_, buffer_of(add)), [&](const Op* other) {
    return axis < other->get<Access>().axes.size() &&
           AccessOp(*other).position(axis) == AccessOp(add).position(axis);
  });
}

bool Ownership::is_multiple(const Affine& sum, int64_t length) const {
  return sum.constant % length == 0 && std::ranges::all_of(sum.terms, [&](const auto& term) {
           return term.second * divisibility_.of(term.first) % length == 0;
         });
}

// The `fixed` indices own as they are.
std::optional<OwnerAxis> Ownership::owner_along(const Op& add, size_t axis,
                                                const Indices& fixed) const {
  const AccessOp access(add);
  const Affine position = affine_form(access.position(axis), Affine::Wrapping::RuledOut);
  const int64_t length = access.length(axis);
  for (const Value* index : indices_around(add)) {
    bool is_free = !fixed.contains(index);
    for (size_t other = 0; other < access.axes().size(); ++other)
      is_free &= other == axis || !indices_in(access.position(other)).contains(index);
    const auto term = std::ranges::find_if(
        position.terms, [&](const auto& each) { return indices_in(each.first).contains(index); });
    if (!is_free || term == position.terms.end() || term->second != length) continue;
    OwnerAxis owner{OwnerAxis::Kind::Same, index, axis, position};
    owner.shift.terms.erase(term->first);
    const Indices others = indices_in(owner.shift);
    if (others.contains(index)) continue;

    if (const Op* part = term->first != index ? term->first->definition : nullptr) {
      if ((!computes(*part, Div) && !computes(*part, Rem)) || part->operands[0] != index ||
          index->definition == nullptr || !host_can_compute(part->operands[1]) ||
          !includes(fixed, others))
        continue;
      owner.kind = computes(*part, Div) ? OwnerAxis::Kind::Quotient : OwnerAxis::Kind::Remainder;
      owner.part = part;
      return owner;
    }
    if (includes(fixed, others) && is_shared_position(add, axis) &&
        host_can_compute(count_of(index)))
      return owner;
    owner.kind =
        is_multiple(owner.shift, length) ? OwnerAxis::Kind::Shifted : OwnerAxis::Kind::Slid;
    if (owner.kind == OwnerAxis::Kind::Slid) {
      owner.part =
          axes_.origin_of_windows(index, axes_.of(access.value(), access.axes()[axis].tile_axis));
    }
    if (owner.kind == OwnerAxis::Kind::Shifted || owner.part != nullptr) return owner;
  }
  return std::nullopt;
}

std::optional<std::vector<OwnerAxis>> Ownership::owners_of(const Op& add) const {
  if (depends_on_state(add)) return std::nullopt;
  const AccessOp access(add);
  Indices fixed;
  for (size_t axis = 0; axis < access.axes().size(); ++axis) {
    fixed.merge(Indices(indices_in(access.extent(axis))));
    fixed.merge(Indices(indices_in(access.stride(axis))));
    if (access.axes()[axis].gathered || !access.axes()[axis].bounded)
      fixed.merge(Indices(indices_in(access.position(axis))));
  }
  std::vector<OwnerAxis> owners;
  for (size_t axis = 0; axis < access.axes().size();) {
    const Indices& own = indices_in(access.position(axis));
    if (includes(fixed, own)) {
      ++axis;
    } else if (const auto owner = owner_along(add, axis, fixed)) {
      owners.push_back(*owner);
      ++axis;
    } else {
      fixed.insert(own.begin(), own.end());
      owners.clear();
      axis = 0;
    }
  }

  Indices moved;
  for (const OwnerAxis& owner : owners) {
    if (owner.moves()) moved.insert(owner.index);
  }
  auto next = owners.begin();
  for (const Value* index : indices_around(add)) {
    if (fixed.contains(index)) {
      if (!host_can_compute(count_of(index))) return std::nullopt;
      next = std::next(owners.insert(next, {OwnerAxis::Kind::Same, index}));
    }
    // A loop that a shift needs cannot wait for the shifted index.
    const auto shifts = [&](const OwnerAxis& each) {
      return indices_in(each.shift).contains(index);
    };
    const auto is_moved = [&](const Value* other) { return moved.contains(other); };
    if (std::ranges::any_of(owners, shifts) &&
        (is_moved(index) || std::ranges::any_of(indices_in(count_of(index)), is_moved)))
      return std::nullopt;
  }
  return owners;
}

}  // namespace tile
