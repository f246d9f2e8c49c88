#include "compiler/transform/run_ahead.h"

#include <algorithm>

#include "compiler/ir/op_table.h"

namespace tile {
namespace {

using namespace ir;
using enum ScalarOp;

bool is_arithmetic(const Op& op) {
  return op.kind == OpKind::Compute || op.kind == OpKind::Iota || op.kind == OpKind::Splat ||
         op.kind == OpKind::Broadcast || op.kind == OpKind::Reshape;
}

void drop_the_rest(const Op& op, Op& copy, const BackwardSlice& slice) {
  for (size_t i = 0; i < op.regions.size(); ++i) {
    std::list<Op>& ops = copy.regions[i].ops;
    auto inner = ops.begin();
    for (const Op& original : op.regions[i].ops) {
      if (slice.contains(original)) drop_the_rest(original, *inner, slice);
      inner = slice.contains(original) ? std::next(inner) : ops.erase(inner);
    }
  }
  if (op.kind == OpKind::If || is_loop(op))
    drop_results(copy, [&](size_t i) { return slice.needs_result(op, i); });
}

}  // namespace

bool can_run_in_producer(const Kernel& kernel, const Op& op, const Aliasing& aliasing) {
  BackwardSlice slice(kernel.body);
  slice.add(op);
  return std::ranges::all_of(slice.ops(), [&](const Op* source) {
    if (source == &op || source->kind == OpKind::If || is_loop(*source)) return true;
    if (source->per_thread) return false;
    return has_trait(*source, kLaunchInput) || source->kind == OpKind::Tid ||
           is_arithmetic(*source) ||
           (source->kind == OpKind::Load && !aliasing.may_change(buffer_of(*source)));
  });
}

void copy_slice(const Region& from, const BackwardSlice& slice, const Builder& out, ValueMap& map) {
  for (const Op& op : from.ops) {
    if (slice.contains(op)) drop_the_rest(op, out.copy(op, map), slice);
  }
}

IterationSlice::IterationSlice(const Kernel& kernel, const Op& loop,
                               std::span<const Op* const> work)
    : loop_(loop), slice_(kernel.body) {
  for (const Op* op : work) slice_.add(*op);
  for (size_t i = 0; i < loop.results.size(); ++i) {
    if (slice_.contains(loop_.carried()[i])) carried_.push_back(i);
  }
  walk(loop_.body(), [&](const Op& op) {
    const bool is_used = std::ranges::any_of(
        op.results, [&](const Value* result) { return slice_.contains(result); });
    if (slice_.contains(op) && (is_used || std::ranges::count(work, &op) == 0))
      sources_.push_back(&op);
  });
}

bool IterationSlice::can_run_early(const Aliasing& aliasing) const {
  const Nesting nesting(loop_.body());
  return std::ranges::none_of(sources_, [&](const Op* op) {
    // A tile that is indexed may be stored to shared memory, and that store is in no slice.
    if (op->kind == OpKind::Extract || op->kind == OpKind::Slice)
      return nesting.contains(source_of(*op));
    return has_trait(*op, kEffect | kScheduled) || op->kind == OpKind::Matmul ||
           (op->kind == OpKind::Load && aliasing.may_change(buffer_of(*op)));
  });
}

bool IterationSlice::needs_only_arithmetic() const {
  return std::ranges::all_of(sources_, [](const Op* op) {
    return has_trait(*op, kLaunchInput | kIndex) || is_arithmetic(*op);
  });
}

Values IterationSlice::current_state() const {
  Values state{loop_.index()};
  for (const size_t i : carried_) state.push_back(loop_.carried()[i]);
  return state;
}

Values IterationSlice::next_state(const ValueMap& map, Value* index) const {
  Values state{index};
  for (const size_t i : carried_) state.push_back(lookup(map, loop_.next()[i]));
  return state;
}

Values IterationSlice::first_state() const {
  Values state{loop_.start()};
  for (const size_t i : carried_) state.push_back(loop_.initial()[i]);
  return state;
}

ValueMap IterationSlice::copy(const Builder& out, const Values& state) const {
  ValueMap map{{loop_.index(), state[0]}};
  for (size_t i = 0; i < carried_.size(); ++i) map[loop_.carried()[carried_[i]]] = state[i + 1];
  copy_slice(loop_.body(), slice_, out, map);
  return map;
}

Values IterationSlice::copy_if_reached(Builder& out, const Values& state) const {
  const auto reached = [&](const Values&) {
    const ValueMap map = copy(out, state);
    return next_state(map, next_index(out, loop_.op, state[0]));
  };
  const Values next =
      out.branch(out(Lt, {state[0], loop_.stop()}), reached, [&](const Values&) { return state; });
  for (size_t i = 0; i < next.size(); ++i) {
    next[i]->layout = state[i]->layout;
    if (state[i]->level == Level::Thread) next[i]->level = Level::Thread;
  }
  return next;
}

Value* next_index(const Builder& out, const Op& loop, Value* index) {
  Value* next = out(Add, {index, ForOp(loop).step()});
  if (constant_int(ForOp(loop).step()) == 1) return next;
  return out(Select, {out(Gt, {next, index}), next, ForOp(loop).stop()});
}

}  // namespace tile
