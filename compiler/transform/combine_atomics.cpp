#include "compiler/transform/combine_atomics.h"

#include <algorithm>

#include <utility>

#include "compiler/analysis/aliasing.h"
#include "compiler/analysis/footprints.h"
#include "compiler/analysis/ranges.h"
#include "compiler/ir/builder.h"

namespace tile {
namespace {

using namespace ir;
using enum ScalarOp;

class Combiner {
 public:
  explicit Combiner(Kernel& kernel) : kernel_(kernel), sums_(summed_buffers(kernel)) {}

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
      AccessOp(*op).written() =
          Builder(kernel_, region, op)(Add, {AccessOp(**same).written(), AccessOp(*op).written()});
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
    Value*& data = AccessOp(*add).written();
    owner.regions[side].yields.push_back(data);
    if (owner.kind == OpKind::If) {
      Region& other = owner.regions[1 - side];
      other.yields.push_back(Builder(kernel_, other, add->span).zero(data->type));
      data = add_result(kernel_, owner, data->type);
      return;
    }
    Value* each = add_result(kernel_, owner, {data->type.element, owner.operands[0]->type.shape});
    data = Builder(kernel_, region, add).fit(each, {});
    add->per_thread = false;
  }

  void sink(Region& region, Position loop) {
    Region& body = loop->regions[0];
    const Nesting nesting(body);
    const auto moves = [&](const Value* value) { return nesting.contains(value); };
    Chosen chosen;
    int64_t held = 0;
    walk(body, [&](const Op& op) {
      if (!is_sum(op) || nesting.enclosing_loop(op) != nullptr ||
          std::ranges::any_of(address_of(op), moves) ||
          held + element_count(AccessOp(op).value()->type.shape) > kMaxSummedInRegisters)
        return;
      held += element_count(AccessOp(op).value()->type.shape);
      chosen.insert(&op);
    });
    lift(body, chosen);
    for (auto next = body.ops.begin(); next != body.ops.end();) {
      const Position add = next++;
      if (!chosen.contains(&*add)) continue;
      Value*& data = AccessOp(*add).written();
      Value* total = add_carried(kernel_, *loop, Builder(kernel_, region, loop).zero(data->type));
      body.yields.push_back(Builder(kernel_, body, add)(Add, {total, data}));
      data = loop->results.back();
      region.ops.splice(std::next(loop), body.ops, add);
      if (!data->type.is_tile() && !Ranges(kernel_, nesting).is_inside(*add))
        skip_if_zero(region, add);
    }
  }

  // The kernel may never have gone to the element, which --check would report if out of range.
  void skip_if_zero(Region& region, Position add) {
    const Builder out(kernel_, region, add);
    out.guard(out.is_nonzero(AccessOp(*add).written()), add);
  }

  Kernel& kernel_;
  std::set<int> sums_;
};

}  // namespace

std::set<int> summed_buffers(const Kernel& kernel) {
  const auto uses = count_uses(kernel);
  std::set<int> sums;
  for (int buffer = 0; buffer < std::ssize(kernel.buffers); ++buffer) {
    if (!kernel.buffers[buffer].is_shared()) sums.insert(buffer);
  }
  walk(kernel.body, [&](const Op& op) {
    if (!is_access(op)) return;
    // A release would publish the adds that came before it.
    if (op.get<Access>().order != MemoryOrder::Relaxed) sums.clear();
    if (!is_atomic(op, AtomicOp::Add) || uses.contains(op.result())) sums.erase(buffer_of(op));
  });
  return sums;
}

void combine_atomics(Kernel& kernel) { Combiner(kernel).visit(kernel.body); }

}  // namespace tile
