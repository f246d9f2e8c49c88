#include "compiler/schedule/memory/hazards.h"

#include <algorithm>

#include "compiler/analysis/affine.h"
#include "compiler/analysis/induction.h"
#include "compiler/analysis/resources.h"
#include "compiler/ir/query.h"

namespace tile {
namespace {

using namespace ir;

// Positions further apart than these could wrap round to meet.
constexpr int64_t kMaxThreadStep = 1 << 20;
constexpr int64_t kMaxDistance = 1 << 26;

Affine affine(const Value* position) { return affine_form(position, Affine::Wrapping::Possible); }

bool commutes(AtomicOp op) {
  return op != AtomicOp::Exchange && op != AtomicOp::Cas && op != AtomicOp::Store;
}

}  // namespace

Hazards::Hazards(const ScheduledKernel& kernel, const Assumptions& assumptions)
    : kernel_(kernel),
      aliasing_(kernel, assumptions),
      uses_(count_uses(kernel)),
      nesting_(kernel.body) {}

bool Hazards::matters(const Op& access) const { return aliasing_.may_change(buffer_of(access)); }

// Empty for global memory.
std::pair<int64_t, int64_t> Hazards::shared_range(const Touch& touch) const {
  const Scratch& scratch = scratch_of(*touch.op);
  if (touch.scratch) return {scratch.offset, scratch.offset + scratch.bytes};
  const Buffer& buffer = kernel_.buffers[buffer_of(*touch.op)];
  if (!buffer.is_shared()) return {0, 0};
  const int64_t offset = kernel_.offset_of(buffer_of(*touch.op));
  return {offset, offset + bytes_of(buffer)};
}

Scope Hazards::between(const Touch& earlier, const Touch& later) const {
  if (!earlier.scratch && !later.scratch &&
      aliasing_.may_be_same(buffer_of(*earlier.op), buffer_of(*later.op))) {
    return between_accesses(earlier, *later.op);
  }
  const auto first = shared_range(earlier);
  const auto second = shared_range(later);
  if (first.first >= second.second || second.first >= first.second) return Scope::None;
  const Scope scope = scratch_of(*earlier.op).scope;
  if (!earlier.scratch || !later.scratch || first != second ||
      scope != scratch_of(*later.op).scope) {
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
  if (earlier.op == &later && later.kind == OpKind::WriteStage) return Scope::None;
  if (are_unordered(*earlier.op, later)) {
    return earlier.before_lane_operation && !earlier.warp_synchronized ? Scope::Warp : Scope::None;
  }
  // Positions tell nothing of a view whose strides change, as a `var`'s may.
  for (size_t axis = 0; is_access(later) && axis < later.get<Access>().axes.size(); ++axis) {
    const Value* stride = AccessOp(later).stride(axis);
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
    const Value* position = AccessOp(later).position(axis);
    if (changes_in(position, earlier.earlier_iteration)) return false;
    if (later.get<Access>().axes[axis].bounded) {
      spread |= differs_by_thread(position);
    } else if (position->level == Level::Thread) {
      return false;
    }
  }
  const std::optional<Layout>& layout = AccessOp(later).value()->layout;
  if (!layout) return spread;
  const bool has_copies = element_count(layout->shape()) < kernel_.threads * layout->item_count();
  return layout == AccessOp(*earlier.op).value()->layout &&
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
  return coefficient != 0 && std::abs(coefficient) < kMaxThreadStep;
}

bool Hazards::apart(const Touch& earlier, const Op& later) const {
  if (!aliasing_.same_axes(*earlier.op, later)) return false;
  bool found = false;
  for (size_t axis = 0; axis < later.get<Access>().axes.size(); ++axis) {
    const Value* position = AccessOp(later).position(axis);
    if (later.get<Access>().axes[axis].bounded) {
      found |= apart_along(earlier, later, axis);
    } else if (position != AccessOp(*earlier.op).position(axis) ||
               position->level == Level::Thread ||
               changes_in(position, earlier.earlier_iteration)) {
      return false;  // The views start at different places, so their positions cannot be compared.
    }
  }
  return found;
}

bool Hazards::apart_along(const Touch& earlier, const Op& later, size_t axis) const {
  const Affine before = affine(AccessOp(*earlier.op).position(axis));
  const Affine after = affine(AccessOp(later).position(axis));
  if (before.terms != after.terms) return follows_loop(earlier, later, axis);
  int64_t per_iteration = 0;
  for (const auto& [value, coefficient] : after.terms) {
    const auto change = change_since(earlier, value);
    if (!change || value->level == Level::Thread || value->type.is_tile()) return false;
    per_iteration += coefficient * *change;
  }
  // One iteration back is the nearest: older ones are further off in the same direction.
  const int64_t distance = after.constant - before.constant + per_iteration;
  if (std::abs(distance) >= kMaxDistance) return false;
  return (per_iteration >= 0 && distance >= AccessOp(*earlier.op).length(axis)) ||
         (per_iteration <= 0 && -distance >= AccessOp(later).length(axis));
}

// Whether the later access lies beyond all that the earlier one reached in a loop of known bounds.
bool Hazards::follows_loop(const Touch& earlier, const Op& later, size_t axis) const {
  Affine before = affine(AccessOp(*earlier.op).position(axis));
  const Affine after = affine(AccessOp(later).position(axis));
  const Op* loop = nesting_.of(*earlier.op).owner;
  if (loop == nullptr || loop->kind != OpKind::For) return false;
  const auto index = before.terms.find(ForOp(*loop).index());
  const auto start = small_constant(ForOp(*loop).start());
  const auto stop = small_constant(ForOp(*loop).stop());
  const int64_t step = small_constant(ForOp(*loop).step()).value_or(0);
  if (index == before.terms.end() || index->second != 1 || !start || !stop || step <= 0)
    return false;
  before.terms.erase(index);
  const bool rest_is_fixed = std::ranges::none_of(after.terms, [&](const auto& term) {
    return term.first->level == Level::Thread || term.first->type.is_tile() ||
           changes_in(term.first, loop) || change_since(earlier, term.first) != 0;
  });
  const int64_t last = *start + (*stop - 1 - *start) / step * step;
  const int64_t distance = after.constant - before.constant - last;
  return before.terms == after.terms && rest_is_fixed &&
         distance >= AccessOp(*earlier.op).length(axis) && distance < kMaxDistance;
}

bool Hazards::changes_in(const Value* value, const Op* loop) const {
  return loop != nullptr && nesting_.is_defined_in(value, *loop);
}

std::optional<int64_t> Hazards::change_since(const Touch& earlier, const Value* value) const {
  if (earlier.earlier_iteration == nullptr) return 0;
  return change_per_iteration(nesting_, value, *earlier.earlier_iteration);
}

}  // namespace tile
