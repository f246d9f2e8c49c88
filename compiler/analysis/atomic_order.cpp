#include "compiler/analysis/atomic_order.h"

#include <fmt/format.h>

#include <algorithm>

#include "compiler/analysis/backward_slice.h"
#include "compiler/analysis/footprints.h"
#include "compiler/analysis/host_values.h"
#include "compiler/ir/query.h"
#include "compiler/transform/normalize.h"

namespace tile {
namespace {

using namespace ir;

AtomicOp kind_of(const Op& atomic) { return atomic.get<Access>().atomic; }
bool is_atomic_load(const Op* op) {
  return op->kind == OpKind::Atomic && kind_of(*op) == AtomicOp::Load;
}

// What an effect depends on.
BackwardSlice needed_in(const Kernel& kernel) {
  BackwardSlice needed(kernel.body);
  walk(kernel.body, [&](const Op& op) {
    if (op.regions.empty() && has_effects(op)) needed.add(op);
  });
  return needed;
}

// Whether any order of these updates leaves the same value in memory.
bool commute(const Accesses& writes) {
  const Op& first = *writes.front();
  const AtomicOp kind = kind_of(first);
  const bool is_exact =
      kind == AtomicOp::Add
          ? !is_float(AccessOp(first).value()->type.element)
          : kind != AtomicOp::Store && kind != AtomicOp::Exchange && kind != AtomicOp::Cas;
  const auto is_one_value = [](const Value* value) {
    return host_can_compute(is_defined_by(value, OpKind::Splat) ? value->definition->operands[0]
                                                                : value);
  };
  return std::ranges::all_of(writes, [&](const Op* write) {
    if (kind_of(*write) != kind ||
        AccessOp(*write).value()->type.element != AccessOp(first).value()->type.element)
      return false;
    return is_exact || (std::ranges::equal(AccessOp(*write).data(), AccessOp(first).data()) &&
                        std::ranges::all_of(AccessOp(first).data(), is_one_value));
  });
}

class OrderFinder {
 public:
  explicit OrderFinder(const Kernel& kernel)
      : kernel_(kernel), nesting_(kernel.body), footprints_(kernel), needed_(needed_in(kernel)) {}

  std::optional<OrderDependence> in_buffer(int buffer) const {
    Accesses atomics = accesses_to(kernel_, buffer);
    std::erase_if(atomics, [](const Op* op) { return op->kind != OpKind::Atomic; });
    Accesses writes = atomics;
    std::erase_if(writes, is_atomic_load);
    if (writes.empty()) return std::nullopt;
    const auto used = std::ranges::find_if(atomics, [&](const Op* op) {
      return !op->results.empty() && needed_.contains(op->result());
    });
    if (used == atomics.end() && commute(writes)) return std::nullopt;
    if (!may_meet(atomics)) return std::nullopt;
    const std::string& name = kernel_.buffers[buffer].name;
    if (used != atomics.end())
      return {{(*used)->span, fmt::format("what this atomic finds in `{}` may vary", name)}};
    return {{writes[0]->span, fmt::format("atomics may update `{}` in any order", name)}};
  }

 private:
  // Whether two threads may reach one element.
  bool may_meet(const Accesses& atomics) const {
    if (footprints_.touch_once(atomics)) return false;
    if (std::ranges::any_of(atomics, [&](const Op* op) { return tma_may_add(*op); })) return true;
    const auto is_lone_threads = [&](const Op* op) { return runs_in_one_thread(*op); };
    const auto is_own = [&](const Op* op) {
      return same_elements(*op, *atomics[0]) && footprints_.is_private(*op) &&
             (!involves_tiles(*op) || (atomics.size() == 1 && stays_put(*op)));
    };
    return !std::ranges::all_of(atomics, is_lone_threads) && !std::ranges::all_of(atomics, is_own);
  }

  // TMA keeps no order even among one block's adds.
  bool tma_may_add(const Op& atomic) const {
    return is_atomic(atomic, AtomicOp::Add) && involves_tiles(atomic) &&
           atomic.result()->type.element == ScalarType::F32 &&
           !kernel_.buffers[buffer_of(atomic)].is_shared() &&
           contains(kernel_.body, OpKind::Matmul);
  }

  // A uniform access of one element happens once for its block.
  bool runs_in_one_thread(const Op& atomic) const {
    const auto is_one = [](const Value* extent) { return constant_int(extent) == 1; };
    return !involves_tiles(atomic) && (!atomic.per_thread || kernel_.threads == 1) &&
           std::ranges::all_of(grid_of(kernel_).operands, is_one);
  }

  // Each element of a window that never moves belongs to the same thread in every iteration.
  bool stays_put(const Op& atomic) const {
    for (const Op* loop = nesting_.enclosing_loop(atomic); loop;
         loop = nesting_.enclosing_loop(*loop)) {
      if (!nesting_.stays_put(atomic, *loop)) return false;
    }
    return true;
  }

  const Kernel& kernel_;
  Nesting nesting_;
  Footprints footprints_;
  BackwardSlice needed_;
};

void keep_one_block(Kernel& kernel) {
  const auto grid = std::ranges::find(kernel.body.ops, OpKind::Grid, &Op::kind);
  std::ranges::fill(grid->operands,
                    Builder(kernel, kernel.body, grid).integer(kernel.index_type, 1));
}

// By buffer.
std::map<int, OrderDependence> find_in_buffers(Kernel normal) {
  std::map<int, OrderDependence> all;
  for (const bool shared : {false, true}) {
    if (shared) keep_one_block(normal);  // Each has its own `shared` tensors.
    const OrderFinder finder(normal);
    for (int i = 0; i < std::ssize(normal.buffers); ++i) {
      if (normal.buffers[i].is_shared() != shared) continue;
      if (auto found = finder.in_buffer(i)) all.emplace(i, std::move(*found));
    }
  }
  return all;
}

std::optional<OrderDependence> find_passed_float(const Kernel& kernel) {
  BackwardSlice behind_floats(kernel.body);
  walk(kernel.body, [&](const Op& op) {
    if (op.kind == OpKind::Compute && op.get<ScalarOp>() == ScalarOp::Bitcast &&
        is_float(op.result()->type.element))
      behind_floats.add(op.result());
  });
  std::optional<OrderDependence> found;
  walk(kernel.body, [&](const Op& op) {
    if (is_atomic_load(&op) && behind_floats.contains(op.result()))
      found = {op.span, "a float scan groups its terms by how the blocks happen to run"};
  });
  return found;
}

}  // namespace

std::optional<OrderDependence> find_order_dependence(const Kernel& kernel, Author author) {
  if (!contains(kernel.body, OpKind::Atomic) || kernel.name.ends_with(kFixedOrder))
    return std::nullopt;
  if (author == Author::Library) return find_passed_float(kernel);
  Kernel normal = clone(kernel);
  normalize(normal);
  const auto all = find_in_buffers(std::move(normal));
  if (all.empty()) return std::nullopt;
  return all.begin()->second;
}

std::set<int> order_dependent_buffers(const Kernel& kernel) {
  std::set<int> buffers;
  for (const auto& [buffer, why] : find_in_buffers(clone(kernel))) buffers.insert(buffer);
  return buffers;
}

}  // namespace tile
