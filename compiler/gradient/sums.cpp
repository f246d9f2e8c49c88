#include "compiler/gradient/sums.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "compiler/passes/aliasing.h"

namespace tile::gradient {
namespace {

using enum ScalarOp;
using Position = Builder::Position;

std::unordered_set<const Value*> values_defined_in(const Region& region) {
  std::unordered_set<const Value*> values(region.arguments.begin(), region.arguments.end());
  walk(region, [&](const Op& op) {
    values.insert(op.results.begin(), op.results.end());
    for (const Region& inner : op.regions)
      values.insert(inner.arguments.begin(), inner.arguments.end());
  });
  return values;
}

class Gatherer {
 public:
  explicit Gatherer(Kernel& kernel) : kernel_(kernel), sums_(sums_of(kernel)) {}

  void visit(Region& region) {
    for (auto op = region.ops.begin(); op != region.ops.end(); ++op) {
      for (Region& inner : op->regions) visit(inner);
      if (op->kind == OpKind::For) sink(region, op);
    }
    merge(region);
  }

 private:
  using Chosen = std::set<const Op*>;

  bool is_sum(const Op& op) const { return is_access(op) && sums_.contains(buffer_of(op)); }

  void merge(Region& region) {
    std::map<Values, std::vector<Position>> by_address;
    for (auto op = region.ops.begin(); op != region.ops.end(); ++op) {
      if (!is_sum(*op)) continue;
      std::vector<Position>& earlier = by_address[address_of(*op)];
      const auto same =
          std::ranges::find_if(earlier, [&](Position other) { return same_elements(*other, *op); });
      if (same == earlier.end()) {
        earlier.push_back(op);
        continue;
      }
      op->operands.back() = Builder(kernel_, region, op)
                                .compute(Add, {(*same)->operands.back(), op->operands.back()});
      region.ops.erase(std::exchange(*same, op));
    }
  }

  // Brings the chosen adds out of the region's branches and maps.
  void lift(Region& region, const Chosen& chosen) {
    for (auto op = region.ops.begin(); op != region.ops.end(); ++op) {
      if (op->kind != OpKind::If && op->kind != OpKind::Map) continue;
      for (size_t side = 0; side < op->regions.size(); ++side) {
        Region& inner = op->regions[side];
        lift(inner, chosen);
        for (auto next = inner.ops.begin(); next != inner.ops.end();) {
          const Position add = next++;
          if (!chosen.contains(&*add)) continue;
          region.ops.splice(std::next(op), inner.ops, add);
          lift_out(region, *op, side, add);
        }
      }
    }
  }

  void lift_out(Region& region, Op& owner, size_t side, Position add) {
    Value*& data = add->operands.back();
    owner.regions[side].yields.push_back(data);
    if (owner.kind == OpKind::If) {
      Region& other = owner.regions[1 - side];
      other.yields.push_back(Writer(kernel_, other, add->span).zero(data->type));
      data = add_result(kernel_, owner, data->type);
      return;
    }
    Value* each = add_result(kernel_, owner, {data->type.element, owner.operands[0]->type.shape});
    write_at(kernel_, region, add, add->span, [&](Writer& out) { data = out.fit(each, {}); });
    add->per_thread = false;
  }

  void sink(Region& region, Position loop) {
    Region& body = loop->regions[0];
    const Nesting nesting(body);
    const auto own = values_defined_in(body);
    const auto moves = [&](const Value* value) { return own.contains(value); };
    Chosen chosen;
    int64_t held = 0;
    walk(body, [&](const Op& op) {
      if (!is_sum(op) || nesting.enclosing_loop(op) != nullptr ||
          std::ranges::any_of(address_of(op), moves) || held + size_of(op) > kMaxHeld)
        return;
      held += size_of(op);
      chosen.insert(&op);
    });
    lift(body, chosen);
    for (auto next = body.ops.begin(); next != body.ops.end();) {
      const Position add = next++;
      if (!chosen.contains(&*add)) continue;
      Value*& data = add->operands.back();
      write_at(kernel_, region, loop, add->span, [&](Writer& out) {
        Value* total = add_carried(kernel_, *loop, out.zero(data->type));
        body.yields.push_back(Builder(kernel_, body, add).compute(Add, {total, data}));
      });
      data = loop->results.back();
      region.ops.splice(std::next(loop), body.ops, add);
      if (!data->type.is_tile() && !is_surely_inside(kernel_, *add)) skip_if_zero(region, add);
    }
  }

  // The kernel may never have gone to the element, which --check would report if out of range.
  void skip_if_zero(Region& region, Position add) {
    write_at(kernel_, region, std::next(add), add->span, [&](Writer& out) {
      Op& branch = out.add(OpKind::If, {out.is_nonzero(add->operands.back())}, {});
      branch.regions.resize(2);
      branch.regions[0].ops.splice(branch.regions[0].ops.end(), region.ops, add);
    });
  }

  Kernel& kernel_;
  std::set<int> sums_;
};

}  // namespace

bool is_atomic(const Op& op, AtomicOp kind) {
  return op.kind == OpKind::Atomic && op.get<Access>().atomic == kind;
}

int64_t size_of(const Op& access) { return element_count(accessed_value(access)->type.shape); }

std::set<int> sums_of(const Kernel& kernel) {
  std::set<int> sums;
  for (int buffer = 0; buffer < std::ssize(kernel.buffers); ++buffer) {
    if (!kernel.buffers[buffer].is_shared() &&
        std::ranges::all_of(accesses_to(kernel, buffer),
                            [](const Op* op) { return is_atomic(*op, AtomicOp::Add); }))
      sums.insert(buffer);
  }
  return sums;
}

void gather_sums(Kernel& kernel) { Gatherer(kernel).visit(kernel.body); }

}  // namespace tile::gradient
