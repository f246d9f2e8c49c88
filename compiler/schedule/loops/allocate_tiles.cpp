// Gives each stored tile its bytes in the block's memory, by lifetime.
//
// What a loop carries keeps one place. An Exchange copies the initial value there. The op that
// makes the next value writes straight to it, unless the old one is still to be read; then another
// Exchange ends the iteration.
#include <algorithm>
#include <map>

#include "compiler/ir/builder.h"
#include "compiler/schedule/loops/storage.h"
#include "compiler/schedule/passes.h"

namespace tile {
namespace {

using namespace ir;

// Times count ops in program order.
struct Slot {
  std::vector<Op*> writers;
  int64_t bytes = 0;
  int first = 0;
  int last = 0;
  // At `last`, each element is read only to make the element with the same coordinates.
  bool ends_elementwise = false;
  bool can_move = false;  // It holds one tile, and is not yet part of another slot.
};

// The slots that a value reads, and whether each of its elements reads only its own counterpart.
using Reads = std::map<size_t, bool>;

int64_t scratch_bytes(const Op& op) {
  if (op.kind == OpKind::Store) return stored_bytes(AccessOp(op).written()->type);
  int64_t bytes = 0;
  for (const Value* result : op.results) bytes += stored_bytes(result->type);
  return bytes;
}

bool reads_elementwise(const Op& op, size_t operand) {
  return op.kind == OpKind::Compute || op.kind == OpKind::Exchange || op.kind == OpKind::Map ||
         (op.kind == OpKind::Matmul && operand == 2);
}

class Allocator {
 public:
  explicit Allocator(ScheduledKernel& kernel) : kernel_(kernel) { visit(kernel.body); }

  // Above the `shared` tensors.
  void place() {
    std::erase_if(slots_, [](const Slot& slot) { return slot.writers.empty(); });
    std::ranges::stable_sort(slots_, {}, &Slot::first);
    const int64_t start = round_up(kernel_.shared_bytes, kTileAlignment);
    std::map<int64_t, const Slot*> live;
    for (const Slot& slot : slots_) {
      std::erase_if(live, [&](const auto& other) { return other.second->last < slot.first; });
      int64_t offset = start;
      for (const auto& [taken, other] : live) {
        if (offset + slot.bytes <= taken) break;
        offset = taken + other->bytes;
      }
      live[offset] = &slot;
      for (Op* writer : slot.writers) edit_plan(*writer).scratch = {slot.bytes, offset};
      kernel_.shared_bytes = std::max(kernel_.shared_bytes, offset + slot.bytes);
    }
  }

 private:
  // An op whose regions run many times, with the slots from before it that they read.
  struct Repetition {
    int first;
    std::vector<size_t> outer_slots = {};
  };

  void visit(Region& region) {
    for (auto op = region.ops.begin(); op != region.ops.end(); ++op) {
      if (is_fused(*op)) {
        reads_[op->result()] = reads_of_operands(*op);
      } else if (op->kind == OpKind::If) {
        visit_branch(*op);
      } else if (is_loop(*op)) {
        visit_loop(region, op);
      } else {
        visit_stored(*op);
      }
    }
  }

  Reads reads_of_operands(const Op& op) {
    Reads all;
    for (size_t i = 0; i < op.operands.size(); ++i) {
      if (op.operands[i]->type.is_tile()) add(all, op.operands[i], reads_elementwise(op, i));
    }
    return all;
  }

  void add(Reads& all, const Value* tile, bool is_elementwise) {
    for (const auto [slot, is_own] : reads_[tile])
      all.try_emplace(slot, true).first->second &= is_own && is_elementwise;
  }

  void read(size_t index, bool is_elementwise) {
    Slot& slot = slots_[index];
    slot.last = clock_;
    slot.ends_elementwise = is_elementwise;
    const auto outermost = std::ranges::find_if(
        repetitions_, [&](const Repetition& each) { return each.first > slot.first; });
    if (outermost != repetitions_.end()) outermost->outer_slots.push_back(index);
  }

  size_t new_slot(Slot slot) {
    slot.first = slot.last = clock_;
    slots_.push_back(std::move(slot));
    return slots_.size() - 1;
  }

  void repeat(const std::function<void()>& body) {
    repetitions_.push_back({++clock_});
    body();
    ++clock_;
    const Repetition ended = std::move(repetitions_.back());
    repetitions_.pop_back();
    for (const size_t slot : ended.outer_slots) read(slot, false);
  }

  void visit_stored(Op& op) {
    ++clock_;
    for (const auto [slot, is_elementwise] : reads_of_operands(op)) read(slot, is_elementwise);
    if (const int64_t bytes = scratch_bytes(op); bytes > 0) {
      const size_t slot =
          new_slot({.writers = {&op}, .bytes = bytes, .can_move = op.results.size() == 1});
      for (const Value* result : op.results) reads_[result] = {{slot, true}};
    }
    for (Region& inner : op.regions) repeat([&] { visit(inner); });
  }

  void visit_branch(Op& op) {
    for (Region& side : op.regions) {
      visit(side);
      for (size_t i = 0; i < op.results.size(); ++i) {
        if (op.results[i]->type.is_tile()) add(reads_[op.results[i]], side.yields[i], true);
      }
    }
  }

  size_t slot_of(const Value* tile) { return reads_.at(tile).begin()->first; }

  Value* copy(const Builder& at, Value* tile) {
    Op& exchange = at.add(OpKind::Exchange, {tile}, {tile->type});
    visit_stored(exchange);
    return exchange.result();
  }

  void merge(size_t from, size_t into) {
    Slot& whole = slots_[into];
    Slot& part = slots_[from];
    whole.writers.insert(whole.writers.end(), part.writers.begin(), part.writers.end());
    whole.last = std::max(whole.last, part.last);
    part.writers.clear();
    part.can_move = false;
  }

  // Whether `next` is made in this iteration, and not before the last read of `old`.
  bool can_overwrite(const Value* next, const Value* old) {
    if (next->definition == nullptr || next->definition->kind == OpKind::If) return false;
    const Slot& made = slots_[slot_of(next)];
    const Slot& carried = slots_[slot_of(old)];
    return made.can_move && made.first > carried.first &&
           (carried.last < made.first || (carried.last == made.first && carried.ends_elementwise));
  }

  void visit_loop(Region& region, Position op) {
    const LoopOp loop(*op);
    std::vector<size_t> tiles;
    for (size_t i = 0; i < op->results.size(); ++i) {
      if (!op->results[i]->type.is_tile()) continue;
      tiles.push_back(i);
      loop.initial()[i] = copy(Builder(kernel_, region, op), loop.initial()[i]);
    }
    repeat([&] {
      for (const size_t i : tiles) reads_[loop.carried()[i]] = {{new_slot({}), true}};
      visit(loop.body());
      end_iteration(loop, tiles);
    });
    for (const size_t i : tiles) {
      reads_[op->results[i]] = reads_[loop.initial()[i]];
      slots_[slot_of(op->results[i])].last = clock_;
    }
  }

  void end_iteration(const LoopOp<Op>& loop, std::vector<size_t> tiles) {
    const Builder at_end(kernel_, loop.body(), loop.op.span);
    std::erase_if(tiles, [&](size_t i) { return loop.next()[i] == loop.carried()[i]; });
    // Any of these may be a carried tile, which the copies below would overwrite.
    for (const size_t i : tiles) {
      Value*& next = loop.next()[i];
      if (next->definition == nullptr || next->definition->kind == OpKind::If)
        next = copy(at_end, next);
    }
    for (const size_t i : tiles) {
      Value*& next = loop.next()[i];
      if (!can_overwrite(next, loop.carried()[i])) next = copy(at_end, next);
      const size_t home = slot_of(loop.initial()[i]);
      merge(slot_of(next), home);
      slots_[home].last = clock_;
    }
  }

  ScheduledKernel& kernel_;
  int clock_ = 0;
  std::vector<Slot> slots_;
  std::unordered_map<const Value*, Reads> reads_;
  std::vector<Repetition> repetitions_;  // Outermost first.
};

}  // namespace

void allocate_tiles(ScheduledKernel& kernel, const PassContext& /*context*/) {
  Allocator(kernel).place();
}

}  // namespace tile
