#include "compiler/transform/plain_accesses.h"

#include <algorithm>
#include <set>
#include "compiler/analysis/footprints.h"

namespace tile {
namespace {

using namespace ir;

// An exchange, and then an add to the same elements, are one update in place.
using Updates = std::map<const Op*, const Op*>;

Updates updates_among(const Accesses& accesses, const Nesting& nesting) {
  Updates updates;
  std::map<Values, Accesses> unmatched;  // Exchanges, by address.
  for (const Op* op : accesses) {
    Accesses& exchanges = unmatched[address_of(*op)];
    if (is_atomic(*op, AtomicOp::Exchange)) exchanges.push_back(op);
    if (!is_atomic(*op, AtomicOp::Add)) continue;
    const auto match = std::ranges::find_if(exchanges, [&](const Op* exchange) {
      return same_elements(*exchange, *op) &&
             nesting.of(*op).region == nesting.of(*exchange).region;
    });
    if (match == exchanges.end()) continue;
    updates.emplace(*match, op);
    exchanges.erase(match);
  }
  return updates;
}

class PlainWriter {
 public:
  PlainWriter(Kernel& kernel, const PlainRequest& request, Updates updates)
      : kernel_(kernel), request_(request), updates_(std::move(updates)) {}

  void rewrite(Region& region) {
    for (auto op = region.ops.begin(); op != region.ops.end();) {
      for (Region& inner : op->regions) rewrite(inner);
      if (!is_access(*op) || buffer_of(*op) != request_.buffer) {
        ++op;
        continue;
      }
      Value* old = replace(Builder(kernel_, region, op), *op);
      op = replace_op(region, op, old != nullptr ? Values{old} : Values());
    }
  }

 private:
  // Gives what stands for the result.
  Value* replace(const Builder& out, const Op& op) {
    const Type type{request_.type, op.result()->type.shape};
    const Access access{request_.buffer, op.get<Access>().axes};
    const auto touch = [&](OpKind kind, Value* data, const std::vector<Type>& results) {
      Op& plain = out.add(kind, joined(address_of(op), {data}), results, access);
      plain.per_thread = op.per_thread;
      return plain.results;
    };
    const auto load = [&] {
      return out.widen(touch(OpKind::Load, out.zero({type.element}), {type})[0]);
    };
    if (is_atomic(op, AtomicOp::Add)) {
      const bool is_zero = request_.starts_as_zero || emptied_.erase(&op) > 0;
      touch(OpKind::Store,
            out.convert(out.plus(is_zero ? nullptr : load(), AccessOp(op).written()), type.element),
            {});
      return nullptr;
    }
    Value* old = load();
    if (op.kind == OpKind::Load || request_.is_constant) return old;
    if (const auto update = updates_.extract(&op)) {
      emptied_.insert(update.mapped());
    } else {
      touch(OpKind::Store, out.zero(type), {});
    }
    return old;
  }

  Kernel& kernel_;
  PlainRequest request_;
  Updates updates_;
  std::set<const Op*> emptied_;
};

}  // namespace

bool make_plain(Kernel& kernel, const PlainRequest& request) {
  Accesses accesses = accesses_to(kernel, request.buffer);
  Updates updates = updates_among(accesses, Nesting(kernel.body));
  for (const auto& [exchange, add] : updates) std::erase(accesses, add);
  const bool only_reads =
      std::ranges::none_of(accesses, [](const Op* op) { return writes_memory(*op); });
  if (!only_reads) {
    const Footprints footprints(kernel);
    if (!footprints.touch_once(accesses)) return false;
    Builder out(kernel, kernel.body, kernel.span);
    footprints.require_no_wrapping(accesses, out);
  }
  PlainWriter(kernel, request, std::move(updates)).rewrite(kernel.body);
  return true;
}

Value* store_everywhere(Kernel& kernel, int buffer, Builder& host) {
  const Accesses stores = accesses_to(kernel, buffer);
  Value* covered = Footprints(kernel).touch_all(stores, host);
  if (constant_int(covered) != 0 || stores.size() != 1 || !involves_tiles(*stores[0]))
    return covered;
  const Op& store = *stores[0];
  const Nesting nesting(kernel.body);
  const Op* owner = nesting.of(store).owner;
  if (owner == nullptr || owner->kind != OpKind::If || !nesting.stays_put(store, *owner))
    return covered;

  // The proofs are about a store that comes after the branch.
  const auto [region, branch] = nesting.cursor_in(*nesting.of(*owner).region, *owner);
  const Position next = std::next(branch);
  const Builder after = Builder::after(kernel, *region, branch);
  const Accesses zeros{&after.add(
      OpKind::Store, joined(address_of(store), {after.zero(AccessOp(store).written()->type)}), {},
      store.attribute)};
  const Footprints footprints(kernel);
  if (footprints.touch_once(zeros)) covered = footprints.touch_all(zeros, host);
  if (constant_int(covered) == 0) {
    region->ops.erase(std::next(branch), next);
    return covered;
  }
  Region requirements;
  Builder out(kernel, requirements, kernel.span);
  footprints.require_no_wrapping(zeros, out);
  Region& other = branch->regions[nesting.of(store).region == branch->regions.data() ? 1 : 0];
  other.ops.splice(other.ops.end(), region->ops, std::next(branch), next);
  kernel.body.ops.splice(kernel.body.ops.end(), requirements.ops);
  return covered;
}

}  // namespace tile
