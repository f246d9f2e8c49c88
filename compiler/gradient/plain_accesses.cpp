#include "compiler/gradient/plain_accesses.h"

#include <algorithm>

#include "compiler/gradient/sums.h"
#include "compiler/ir/op_table.h"
#include "compiler/passes/aliasing.h"

namespace tile::gradient {
namespace {

using Position = Builder::Position;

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
      Value* old = nullptr;
      write_at(kernel_, region, op, op->span, [&](Writer& out) { old = replace(out, *op); });
      op = replace_op(region, op, old != nullptr ? Values{old} : Values());
    }
  }

 private:
  // Gives what stands for the result.
  Value* replace(Writer& out, const Op& op) {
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
            out.convert(out.plus(is_zero ? nullptr : load(), op.operands.back()), type.element),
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

bool is_cheap(const Op& op) {
  return has_trait(op, kLaunchInput | kIndex) ||
         (op.kind == OpKind::Compute && !involves_tiles(op) &&
          !is_float(op.result()->type.element));
}

// Moves the op before `to`, with the arithmetic that it needs, unless it needs more than that.
bool move_up(Region& region, Position op, Position to) {
  std::set<const Value*> wanted(op->operands.begin(), op->operands.end());
  std::vector<Position> moving{op};
  for (Position other = op; other != to;) {
    --other;
    if (std::ranges::none_of(other->results, [&](Value* v) { return wanted.contains(v); }))
      continue;
    if (!is_cheap(*other)) return false;
    wanted.insert(other->operands.begin(), other->operands.end());
    moving.insert(moving.begin(), other);
  }
  for (const Position each : moving) region.ops.splice(to, region.ops, each);
  return true;
}

void load_early(Region& region, const std::set<int>& seeds) {
  std::optional<Position> reduction;  // The first since the last loop or product.
  for (auto next = region.ops.begin(); next != region.ops.end();) {
    const Position op = next++;
    for (Region& inner : op->regions) load_early(inner, seeds);
    if (op->kind == OpKind::Reduce && !reduction) reduction = op;
    if (is_loop(*op) || op->kind == OpKind::Matmul) reduction.reset();
    if (reduction && op->kind == OpKind::Load && seeds.contains(buffer_of(*op)) &&
        size_of(*op) <= kMaxHeld)
      move_up(region, op, *reduction);
  }
}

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
    Writer out(kernel, kernel.body, kernel.span);
    footprints.require_no_wrapping(accesses, out);
  }
  PlainWriter(kernel, request, std::move(updates)).rewrite(kernel.body);
  return true;
}

void load_early(Kernel& kernel, const std::set<int>& seeds) { load_early(kernel.body, seeds); }

}  // namespace tile::gradient
