#include "compiler/gradient/replay/memory_plan.h"

#include <fmt/format.h>

#include <algorithm>

#include "compiler/analysis/aliasing.h"
#include "compiler/gradient/refusal.h"

namespace tile::gradient {
namespace {

constexpr size_t kManyWrites = 256;

}  // namespace

MemoryPlan::MemoryPlan(Kernel& kernel)
    : kernel_(kernel), nesting_(kernel.body), footprints_(kernel) {
  walk(kernel.body, [&](const Op& op) {
    if (writes_memory(op)) writes_[buffer_of(op)].push_back(&op);
  });
  walk(kernel.body, [&](const Op& load) {
    if (load.kind != OpKind::Load ||
        std::ranges::none_of(writes_[buffer_of(load)],
                             [&](const Op* write) { return may_see(load, *write); }))
      return;
    changing_buffers_.insert(buffer_of(load));
    // A rule of the user's is no part of the forward run.
    for (const Op* op = &load; op != nullptr && op->kind != OpKind::Detach;
         op = nesting_.of(*op).owner)
      changing_.insert(op);
  });
  plan(kernel.body, {});
}

bool MemoryPlan::may_see(const Op& load, const Op& write) const {
  if (kernel_.buffers[buffer_of(load)].is_shared()) return true;
  if (nesting_.of(load).first < nesting_.of(write).first) {
    const Op* loop = nesting_.enclosing_loop(load);
    while (loop != nullptr && !nesting_.encloses(*loop, &write))
      loop = nesting_.enclosing_loop(*loop);
    if (loop == nullptr || footprints_.meet_only_in_step(load, write)) return false;
  }
  // Outside a loop, a load that seems to change costs only a copy. The proof is for each pair.
  const bool is_one_of_many = writes_.at(buffer_of(load)).size() > kManyWrites;
  if (is_one_of_many && nesting_.enclosing_loop(load) == nullptr) return true;
  return !footprints_.touch_once({&load, &write});
}

// Before the reversal gets to the loop: that is, up to the end of the iteration that it is part of.
bool MemoryPlan::is_overwritten(const Op& loop, const Op& load) const {
  const Op* outer = nesting_.enclosing_loop(loop);
  return std::ranges::any_of(writes_.at(buffer_of(load)), [&](const Op* write) {
    return nesting_.of(*write).first > nesting_.of(loop).first &&
           (outer == nullptr || nesting_.encloses(*outer, write)) &&
           !footprints_.leaves_behind(*write, load, loop);
  });
}

void MemoryPlan::plan(Region& region, const Replay& outer) {
  for (auto op = region.ops.begin(); op != region.ops.end(); ++op) {
    if (is_loop(*op)) {
      Builder before(kernel_, region, op);
      replays_[&*op] = plan_loop(*op, outer, before);
    }
    for (Region& inner : op->regions) plan(inner, is_loop(*op) ? replays_.at(&*op) : outer);
  }
}

// Only a thread that is sure to read the elements may put them back, unless they are its own.
bool MemoryPlan::can_keep(const Op& loop, const Op& load) const {
  if (!nesting_.stays_put(load, loop)) return false;
  // y[i] and y[i + 1] each belong to one thread, but not to the same one.
  const auto is_to_the_same = [&](const Op* write) {
    return !nesting_.encloses(loop, write) || same_elements(load, *write);
  };
  for (const Op* owner = nesting_.of(load).owner; owner != &loop;
       owner = nesting_.of(*owner).owner) {
    if (owner->kind != OpKind::If || nesting_.is_defined_in(IfOp(*owner).condition(), loop))
      return !kernel_.buffers[buffer_of(load)].is_shared() && footprints_.is_private(load) &&
             std::ranges::all_of(writes_.at(buffer_of(load)), is_to_the_same);
  }
  return true;
}

// It goes to no element that the loop does not, where --check would see a race or a range error.
MemoryPlan::Snapshot MemoryPlan::keep(const Op& loop, const Op& load, Builder& before) const {
  Snapshot snapshot;
  const auto only_if = [&](Value* condition) {
    if (constant_int(condition) == 1) return;
    snapshot.guard =
        snapshot.guard == nullptr ? condition : before(ScalarOp::And, {snapshot.guard, condition});
  };
  auto conditions = nesting_.conditions_of(load);
  conditions.resize(conditions.size() - nesting_.conditions_of(loop).size());
  for (const auto& [condition, holds] : conditions) {
    if (!nesting_.is_defined_in(condition, loop))
      only_if(holds ? condition : before(ScalarOp::Not, {condition}));
  }
  if (loop.kind == OpKind::For)
    only_if(before(ScalarOp::Lt, {ForOp(loop).start(), ForOp(loop).stop()}));
  const Type& type = load.result()->type;
  if (!type.is_tile() && nesting_.of(load).owner != &loop)
    only_if(is_inside(before, load, address_of(load)));
  snapshot.held = before.when(snapshot.guard, [&](const Values&) {
    Op& copy = before.add(OpKind::Load, joined(address_of(load), {before.zero({type.element})}),
                          {type}, load.attribute);
    copy.per_thread = load.per_thread;
    snapshot.load = &copy;
    return copy.results;
  })[0];
  return snapshot;
}

MemoryPlan::Replay MemoryPlan::plan_loop(const Op& loop, const Replay& outer, Builder& before) {
  std::map<int, Accesses> reads;
  std::set<int> own;
  walk(loop.regions[0], [&](const Op& op) {
    if (op.kind == OpKind::Clear) own.insert(buffer_of(op));
    if (op.kind == OpKind::Load && is_changing(op)) reads[buffer_of(op)].push_back(&op);
  });
  Replay replay{.lost = outer.lost, .settled = outer.settled};
  for (const auto& [buffer, loads] : reads) {
    replay.read.insert(buffer);
    if (replay.lost.contains(buffer)) continue;
    if (replay.settled.contains(buffer) ||
        std::ranges::none_of(loads, [&](const Op* load) { return is_overwritten(loop, *load); })) {
      replay.settled.insert(buffer);
      continue;
    }
    replay.rewritten.insert(buffer);
    if (own.contains(buffer)) continue;
    if (std::ranges::all_of(loads, [&](const Op* load) { return can_keep(loop, *load); })) {
      for (const Op* load : loads) replay.snapshots.push_back(keep(loop, *load, before));
    } else if (kernel_.buffers[buffer].is_shared() && !loop.per_thread) {
      Value* all = load_shared(before, buffer);
      replay.snapshots.push_back({all->definition, nullptr, all});
    } else {
      replay.rewritten.erase(buffer);
      replay.lost.insert(buffer);
    }
  }
  for (const Snapshot& snapshot : replay.snapshots)
    changing_.insert({snapshot.load, snapshot.held->definition});
  return replay;
}

void MemoryPlan::keep_in_layers(int buffer) {
  const Buffer& tensor = kernel_.buffers[buffer];
  const auto refuse = [&](const Op& op, std::string_view why, const std::string& advice) {
    throw refusal(
        op.span,
        fmt::format("a loop reads from `{}` what is later overwritten, and {}", tensor.name, why),
        advice);
  };
  for (const Op* access : accesses_to(kernel_, buffer)) {
    if (byte_size(AccessOp(*access).value()->type.element) != byte_size(tensor.element))
      refuse(*access, "this view is a `bitcast` to another width",
             "use the tensor in its own type");
    // An element moves up into a layer before an atomic updates it, which no other may do
    // meanwhile.
    if (access->kind != OpKind::Atomic || !writes_memory(*access)) continue;
    const Op* owner = nesting_.of(*access).owner;
    if (owner != nullptr && (owner->per_thread || owner->kind == OpKind::Map)) {
      refuse(*access, "this atomic updates it under varying control",
             "write a `for` over the most iterations, with a `break`");
    }
  }
  layered_.insert(buffer);
  for (auto& [loop, replay] : replays_) {
    replay.lost.erase(buffer);
    std::erase_if(replay.snapshots,
                  [&](const Snapshot& snapshot) { return buffer_of(*snapshot.load) == buffer; });
    if (replay.read.contains(buffer)) replay.rewritten.insert(buffer);
  }
}

Value* is_inside(Builder& out, const Op& access, const Values& address) {
  using enum ScalarOp;
  const auto& axes = access.get<Access>().axes;
  Value* inside = out.boolean(true);
  for (size_t i = 0; i < axes.size(); ++i) {
    if (!axes[i].bounded) continue;
    Value* position = address[3 * i];
    if (axes[i].tile_axis >= 0 && !axes[i].gathered) {
      position = out(Add, {position, out.iota(access.result()->type.shape, axes[i].tile_axis,
                                              out.kernel().index_type)});
    }
    inside = out(And, {inside, out(And, {out(Ge, {position, out.number_like(position, 0)}),
                                         out(Lt, {position, address[3 * i + 1]})})});
  }
  return inside;
}

Address shared_address(Builder& out, int buffer, const Values& element) {
  const Shape shape = out.kernel().buffers[buffer].shape;
  const ScalarType index = out.kernel().index_type;

  Address address{{}, {.buffer = buffer}};
  int64_t stride = element_count(shape) * byte_size(out.kernel().buffers[buffer].element);
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    stride /= shape[axis];
    address.access.axes.push_back({.tile_axis = element.empty() ? axis : -1});
    address.operands.insert(
        address.operands.end(),
        {element.empty() ? out.integer(index, 0) : out.convert(element[axis], index),
         out.integer(index, shape[axis]),
         out.integer(ScalarType::I64, stride_for_launch(shape[axis], stride))});
  }
  return address;
}

Value* load_shared(Builder& out, int buffer) {
  const Type type{out.kernel().buffers[buffer].element, out.kernel().buffers[buffer].shape};
  const Address all = shared_address(out, buffer);
  return out.value(OpKind::Load, joined(all.operands, {out.zero({type.element})}), type,
                   all.access);
}

}  // namespace tile::gradient
