#include "compiler/passes/hazards.h"

#include <algorithm>

#include "compiler/ir/query.h"

namespace tile {
namespace {

using namespace ir;

// Bounds on what `affine` looks through, which keep its arithmetic far from overflow.
constexpr int kMaxAffineOps = 64;
constexpr int64_t kMaxCoefficient = 1 << 20;

bool is_relaxed_atomic(const Op& op) {
  return op.kind == OpKind::Atomic && op.get<Access>().order == MemoryOrder::Relaxed &&
         !op.get<Access>().in_order;
}

bool commutes(AtomicOp op) {
  return op != AtomicOp::Exchange && op != AtomicOp::Cas && op != AtomicOp::Store;
}

int64_t length_along(const Op& op, size_t axis) {
  const int tile_axis = op.get<Access>().axes[axis].tile_axis;
  return tile_axis < 0 ? 1 : accessed_value(op)->type.shape[tile_axis];
}

std::optional<int64_t> small_constant(const Value* value) {
  const auto constant = constant_int(value);
  return constant && *constant > -kMaxCoefficient && *constant < kMaxCoefficient ? constant
                                                                                 : std::nullopt;
}

}  // namespace

Hazards::Hazards(const Kernel& kernel, const Assumptions& assumptions)
    : kernel_(kernel), aliasing_(kernel, assumptions), uses_(count_uses(kernel)) {
  note_enclosing_ops(kernel.body, nullptr);
}

void Hazards::note_enclosing_ops(const Region& region, const Op* owner) {
  for (const Value* argument : region.arguments) value_owners_[argument] = owner;
  for (const Op& op : region.ops) {
    op_owners_[&op] = owner;
    for (const Value* result : op.results) value_owners_[result] = owner;
    for (const Region& inner : op.regions) note_enclosing_ops(inner, &op);
  }
}

bool Hazards::matters(const Op& access) const { return aliasing_.may_change(buffer_of(access)); }

// Empty for global memory.
std::pair<int64_t, int64_t> Hazards::shared_range(const Touch& touch) const {
  const Scratch& scratch = touch.op->scratch;
  if (touch.scratch) return {scratch.offset, scratch.offset + scratch.bytes};
  const Buffer& buffer = kernel_.buffers[buffer_of(*touch.op)];
  if (!buffer.is_shared()) return {0, 0};
  return {buffer.offset, buffer.offset + element_count(buffer.shape) * byte_size(buffer.element)};
}

Scope Hazards::between(const Touch& earlier, const Touch& later) const {
  if (!earlier.scratch && !later.scratch &&
      aliasing_.may_be_same(buffer_of(*earlier.op), buffer_of(*later.op))) {
    return between_accesses(earlier, *later.op);
  }
  const auto first = shared_range(earlier);
  const auto second = shared_range(later);
  if (first.first >= second.second || second.first >= first.second) return Scope::None;
  const Scope scope = earlier.op->scratch.scope;
  if (!earlier.scratch || !later.scratch || first != second || scope != later.op->scratch.scope) {
    return Scope::Block;
  }
  if (scope == Scope::None) return earlier.op == later.op ? Scope::None : Scope::Block;
  return scope == Scope::Warp && earlier.warp_synchronized ? Scope::None : scope;
}

// Threads that each do the same atomic race as in CUDA. The atomics of a whole block keep their
// order wherever it could show.
bool Hazards::are_unordered(const Op& a, const Op& b) const {
  if (!is_relaxed_atomic(a) || !is_relaxed_atomic(b)) return false;
  const AtomicOp kind = a.get<Access>().atomic;
  if (kind != b.get<Access>().atomic) return false;
  if (a.per_thread && b.per_thread) return true;
  return commutes(kind) && !uses_.contains(a.result()) && !uses_.contains(b.result());
}

Scope Hazards::between_accesses(const Touch& earlier, const Op& later) const {
  if (!writes_memory(*earlier.op) && !writes_memory(later)) return Scope::None;
  // A later iteration writes other rows, or the same ones with the same threads.
  if (earlier.op == &later && later.kind == OpKind::Stage) return Scope::None;
  if (are_unordered(*earlier.op, later)) {
    return earlier.before_lane_operation && !earlier.warp_synchronized ? Scope::Warp : Scope::None;
  }
  // Positions tell nothing of a view whose strides change, as a `var`'s may.
  for (size_t axis = 0; is_access(later) && axis < later.get<Access>().axes.size(); ++axis) {
    const Value* stride = stride_of(later, axis);
    if (stride->level == Level::Thread || changes_in(stride, earlier.earlier_iteration))
      return Scope::Block;
  }
  return same_thread(earlier, later) || apart(earlier, later) ? Scope::None : Scope::Block;
}

// Every thread reads a shared tensor for itself; all other uniform accesses are thread 0's.
bool Hazards::is_first_thread_only(const Op& op) const {
  return is_access(op) && !op.per_thread && !involves_tiles(op) &&
         (op.kind != OpKind::Load || !kernel_.buffers[buffer_of(op)].is_shared());
}

bool Hazards::same_thread(const Touch& earlier, const Op& later) const {
  if (is_first_thread_only(*earlier.op) && is_first_thread_only(later)) return true;
  if (!aliasing_.same_elements(*earlier.op, later)) return false;
  bool spread = false;
  for (size_t axis = 0; axis < later.get<Access>().axes.size(); ++axis) {
    const Value* position = position_of(later, axis);
    if (changes_in(position, earlier.earlier_iteration)) return false;
    if (later.get<Access>().axes[axis].bounded) {
      spread |= differs_by_thread(position);
    } else if (position->level == Level::Thread) {
      return false;
    }
  }
  const std::optional<Layout>& layout = accessed_value(later)->layout;
  if (!layout) return spread;
  const bool has_copies = element_count(layout->shape()) < kernel_.threads * layout->item_count();
  return layout == accessed_value(*earlier.op)->layout &&
         !(has_copies && kernel_.buffers[buffer_of(later)].is_shared());
}

bool Hazards::differs_by_thread(const Value* position) const {
  int64_t coefficient = 0;
  for (const auto& [value, factor] : affine(position).terms) {
    if (is_defined_by(value, OpKind::ThreadIndex)) {
      coefficient += factor;
    } else if (value->level == Level::Thread) {
      return false;
    }
  }
  return coefficient != 0 && std::abs(coefficient) < kMaxCoefficient;
}

bool Hazards::apart(const Touch& earlier, const Op& later) const {
  if (!aliasing_.same_axes(*earlier.op, later)) return false;
  bool found = false;
  for (size_t axis = 0; axis < later.get<Access>().axes.size(); ++axis) {
    const Value* position = position_of(later, axis);
    if (later.get<Access>().axes[axis].bounded) {
      found |= apart_along(earlier, later, axis);
    } else if (position != position_of(*earlier.op, axis) || position->level == Level::Thread ||
               changes_in(position, earlier.earlier_iteration)) {
      return false;  // The views start at different places, so their positions cannot be compared.
    }
  }
  return found;
}

bool Hazards::apart_along(const Touch& earlier, const Op& later, size_t axis) const {
  const Affine before = affine(position_of(*earlier.op, axis));
  const Affine after = affine(position_of(later, axis));
  if (before.terms != after.terms) return follows_loop(earlier, later, axis);
  int64_t per_iteration = 0;
  for (const auto& [value, coefficient] : after.terms) {
    const auto change = change_per_iteration(value, earlier.earlier_iteration);
    if (!change || value->level == Level::Thread || value->type.is_tile()) return false;
    per_iteration += coefficient * *change;
  }
  // One iteration back is the nearest: older ones are further off in the same direction.
  const int64_t distance = after.constant - before.constant + per_iteration;
  if (std::abs(distance) >= kMaxCoefficient * kMaxAffineOps) return false;
  return (per_iteration >= 0 && distance >= length_along(*earlier.op, axis)) ||
         (per_iteration <= 0 && -distance >= length_along(later, axis));
}

// Whether the later access lies beyond all that the earlier one reached in a loop of known bounds.
bool Hazards::follows_loop(const Touch& earlier, const Op& later, size_t axis) const {
  Affine before = affine(position_of(*earlier.op, axis));
  const Affine after = affine(position_of(later, axis));
  const Op* loop = op_owners_.at(earlier.op);
  if (loop == nullptr || loop->kind != OpKind::For) return false;
  const auto index = before.terms.find(loop->regions[0].arguments[0]);
  const auto start = small_constant(loop->operands[0]);
  const auto stop = small_constant(loop->operands[1]);
  const int64_t step = small_constant(loop->operands[2]).value_or(0);
  if (index == before.terms.end() || index->second != 1 || !start || !stop || step <= 0)
    return false;
  before.terms.erase(index);
  const bool rest_is_fixed = std::ranges::none_of(after.terms, [&](const auto& term) {
    return term.first->level == Level::Thread || term.first->type.is_tile() ||
           changes_in(term.first, loop) ||
           change_per_iteration(term.first, earlier.earlier_iteration) != 0;
  });
  const int64_t last = *start + (*stop - 1 - *start) / step * step;
  const int64_t distance = after.constant - before.constant - last;
  return before.terms == after.terms && rest_is_fixed &&
         distance >= length_along(*earlier.op, axis) && distance < kMaxCoefficient;
}

bool Hazards::changes_in(const Value* value, const Op* loop) const {
  for (const Op* owner = value_owners_.at(value); owner != nullptr; owner = op_owners_.at(owner)) {
    if (owner == loop) return true;
  }
  return false;
}

std::optional<int64_t> Hazards::change_per_iteration(const Value* value, const Op* loop) const {
  if (!changes_in(value, loop)) return 0;
  const Region& body = loop->regions[0];
  const size_t from_end = body.arguments.end() - std::ranges::find(body.arguments, value);
  if (from_end == 0) return std::nullopt;
  if (from_end > loop->results.size()) return small_constant(loop->operands[2]);
  const Affine next = affine(body.yields[body.yields.size() - from_end]);
  if (next.terms != decltype(next.terms){{value, 1}} ||
      std::abs(next.constant) >= kMaxCoefficient) {
    return std::nullopt;
  }
  return next.constant;
}

Hazards::Affine Hazards::affine(const Value* value) {
  Affine sum;
  std::vector<std::pair<const Value*, int64_t>> pending{{value, 1}};
  for (int budget = kMaxAffineOps; !pending.empty(); --budget) {
    const auto [term, factor] = pending.back();
    pending.pop_back();
    const bool opens = budget > 0 && is_defined_by(term, OpKind::Compute);
    const ScalarOp op = opens ? term->definition->get<ScalarOp>() : ScalarOp::Select;
    const Value* left = opens ? term->definition->operands.front() : nullptr;
    const Value* right = opens ? term->definition->operands.back() : nullptr;
    if (const auto constant = small_constant(term)) {
      sum.constant += factor * *constant;
    } else if (op == ScalarOp::Add || op == ScalarOp::Sub) {
      pending.emplace_back(left, factor);
      pending.emplace_back(right, op == ScalarOp::Add ? factor : -factor);
    } else if (op == ScalarOp::Mul && small_constant(right) &&
               std::abs(factor * *small_constant(right)) < kMaxCoefficient) {
      pending.emplace_back(left, factor * *small_constant(right));
    } else if (op == ScalarOp::Convert && is_defined_by(left, OpKind::ThreadIndex) &&
               byte_size(term->type.element) >= 4) {
      pending.emplace_back(left, factor);
    } else {
      sum.terms[term] += factor;
    }
  }
  return sum;
}

}  // namespace tile
