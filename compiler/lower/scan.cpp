// Lowers Scan, level by level. layout/scan_plan.h explains the levels.
#include <map>
#include <numeric>

#include "compiler/ir/scheduled.h"
#include "compiler/lower/ops.h"
#include "compiler/lower/thread_values.h"

namespace tile::lower {
namespace {

// An element of each operand.
using Tuple = Items;

// The combination of some elements. Without an identity, "of none" needs saying in another way.
struct Partial {
  Tuple value;                    // Empty if no thread has one.
  llvm::Value* exists = nullptr;  // Null if every thread has.
};

// For each group of items that the levels so far have joined, by its first item.
using Totals = std::map<int64_t, Tuple>;
using Partials = std::map<int64_t, Partial>;

class Scanner {
 public:
  Scanner(Emitter& emitter, const ir::Op& op)
      : emitter_(emitter),
        builder_(emitter.builder()),
        values_(emitter),
        op_(op),
        plan_(std::get<ir::ScanPlan>(op.plan->choice)) {}

  void run() {
    Totals elements = operand_tuples();
    Partials scanned = scan_from(0, elements);
    for (size_t i = 0; i < op_.results.size(); ++i) {
      Items items;
      for (const auto& [item, element] : elements) {
        items.push_back(plan_.levels.empty() ? element[i] : pinned(scanned[item].value[i]));
      }
      emitter_.define(op_.results[i], std::move(items));
    }
  }

 private:
  // Level 0 gives each element's inclusive prefix; the others give what lies before each group.
  struct LevelResult {
    Partials prefixes;
    Totals totals;
  };

  // LLVM would move the last steps down to the result's use, even past a loop, and so keep every
  // partial result in a register until then.
  llvm::Value* pinned(llvm::Value* value) {
    const unsigned bits = value->getType()->getScalarSizeInBits();
    if (bits < 32 || ir::scratch_of(op_).bytes == 0) return value;
    llvm::Value* word = builder_.CreateBitCast(value, builder_.getIntNTy(bits));
    return builder_.CreateBitCast(emitter_.device().opaque(word), value->getType());
  }

  bool carries_validity() const { return plan_.types.size() > op_.operands.size(); }
  bool is_last(size_t level) const { return level + 1 == plan_.levels.size(); }

  Totals operand_tuples() {
    const ir::Value& first = *ir::source_of(op_);
    Totals tuples;
    for (int64_t item = 0; item < first.layout->item_count(); ++item) {
      Tuple& tuple = tuples[item];
      for (const ir::Value* operand : op_.operands) tuple.push_back(emitter_.items(operand)[item]);
      if (!carries_validity()) continue;
      llvm::Value* valid = emitter_.holds_element(*first.layout, first.type.shape, item);
      tuple.push_back(valid ? valid : builder_.getTrue());
    }
    return tuples;
  }

  Tuple select(llvm::Value* condition, const Tuple& a, const Tuple& b) {
    if (!condition) return a;
    Tuple chosen;
    for (size_t i = 0; i < a.size(); ++i)
      chosen.push_back(builder_.CreateSelect(condition, a[i], b[i]));
    return chosen;
  }

  // f(left, right) where the condition holds, and `right` elsewhere.
  Tuple combine(const Tuple& left, const Tuple& right, llvm::Value* condition = nullptr) {
    auto apply = [&] {
      size_t count = op_.operands.size();
      Items arguments(left.begin(), left.begin() + count);
      arguments.append(right.begin(), right.begin() + count);
      Tuple result = emitter_.apply(op_.regions[0], arguments);
      if (carries_validity()) result.push_back(builder_.getTrue());
      return result;
    };
    if (!plan_.guarded) return select(condition, apply(), right);
    if (carries_validity()) {
      condition = emitter_.both(condition, builder_.CreateAnd(left.back(), right.back()));
    }
    return emitter_.when(condition, apply, right);
  }

  Partial join(const Partial& left, const Partial& right) {
    if (left.value.empty()) return right;
    if (right.value.empty()) return left;
    Tuple both = combine(left.value, right.value, emitter_.both(left.exists, right.exists));
    return {select(right.exists, both, left.value),
            left.exists && right.exists ? builder_.CreateOr(left.exists, right.exists) : nullptr};
  }

  Partials scan_from(size_t index, const Totals& totals) {
    if (index == plan_.levels.size()) return {};
    const ScanLevel& level = plan_.levels[index];
    bool of_items = level.kind == ScanLevel::Kind::Items;
    LevelResult result = of_items                               ? scan_items(index, totals)
                         : level.kind == ScanLevel::Kind::Lanes ? scan_lanes(index, totals)
                                                                : scan_shared(index, totals);
    Partials before = scan_from(index + 1, result.totals);
    for (auto& [item, prefix] : result.prefixes) {
      int64_t group = of_items ? item - item / level.stride % level.size * level.stride : item;
      prefix = join(before[group], prefix);
    }
    return std::move(result.prefixes);
  }

  LevelResult scan_items(size_t index, const Totals& totals) {
    const ScanLevel& level = plan_.levels[index];
    LevelResult result;
    for (const auto& [item, total] : totals) {
      Tuple& running = result.totals[item - item / level.stride % level.size * level.stride];
      Tuple next = running.empty() ? total : combine(running, total);
      result.prefixes[item] = {index == 0 ? next : running};
      running = std::move(next);
    }
    return result;
  }

  Tuple shuffle(const Tuple& tuple, llvm::Value* lane) {
    Tuple moved;
    for (llvm::Value* value : tuple) moved.push_back(emitter_.shuffle(value, lane));
    return moved;
  }

  llvm::Value* lane_plus(llvm::Value* distance) {
    return builder_.CreateAnd(builder_.CreateAdd(emitter_.lane_index(), distance), kWarpSize - 1);
  }

  llvm::Value* lane_below(int64_t distance) {
    return lane_plus(builder_.getInt32(kWarpSize - distance));
  }

  llvm::Value* last_lane(const ScanLevel& level, llvm::Value* digit) {
    llvm::Value* stride = builder_.getInt32(level.stride);
    llvm::Value* steps = builder_.CreateSub(builder_.getInt32(level.size - 1), digit);
    if (int threads = emitter_.block_threads(); threads % (level.stride * level.size) != 0) {
      llvm::Value* after =
          builder_.CreateSub(builder_.getInt32(threads - 1), emitter_.thread_index());
      steps = builder_.CreateBinaryIntrinsic(llvm::Intrinsic::umin, steps,
                                             builder_.CreateUDiv(after, stride));
    }
    return lane_plus(builder_.CreateMul(steps, stride));
  }

  llvm::Value* digit_of(const ScanLevel& level) {
    return values_.sum(ThreadSum({{level.stride, level.size, 1}}));
  }

  LevelResult scan_lanes(size_t index, const Totals& totals) {
    const ScanLevel& level = plan_.levels[index];
    llvm::Value* digit = digit_of(level);
    Totals inclusive = totals;
    for (int64_t distance = 1; distance < level.size; distance *= 2) {
      llvm::Value* lane = lane_below(distance * level.stride);
      llvm::Value* reaches = builder_.CreateICmpUGE(digit, builder_.getInt32(distance));
      for (auto& [item, value] : inclusive) value = combine(shuffle(value, lane), value, reaches);
    }
    llvm::Value* previous = lane_below(level.stride);
    llvm::Value* has_previous = builder_.CreateIsNotNull(digit);
    llvm::Value* last = last_lane(level, digit);
    LevelResult result;
    for (const auto& [item, value] : inclusive) {
      result.prefixes[item] =
          index == 0 ? Partial{value} : Partial{shuffle(value, previous), has_previous};
      if (!is_last(index)) result.totals[item] = shuffle(value, last);
    }
    return result;
  }

  // The slots of this thread's row, for one level.
  struct Slots {
    Items bases;  // For each type.
    int64_t rows;
  };

  Slots slots_of(size_t index) {
    const ScanLevel& level = plan_.levels[index];
    Slots slots{{}, level.rows};
    for (size_t i = 0; i < plan_.types.size(); ++i) {
      llvm::Value* start =
          emitter_.scratch_pointer(op_, builder_.getInt32(plan_.offsets[index][i]));
      slots.bases.push_back(values_.advance(start, plan_.types[i], values_.sum(level.row)));
    }
    return slots;
  }

  Slots advanced(Slots slots, llvm::Value* count) {
    llvm::Value* elements = builder_.CreateMul(count, builder_.getInt32(slots.rows));
    for (size_t i = 0; i < plan_.types.size(); ++i) {
      slots.bases[i] = values_.advance(slots.bases[i], plan_.types[i], elements);
    }
    return slots;
  }

  // The first `count` slots, in wide loads if they are adjacent.
  std::vector<Tuple> read(const Slots& slots, int64_t count) {
    std::vector<Tuple> tuples(count);
    for (size_t i = 0; i < plan_.types.size(); ++i) {
      ScalarType type = plan_.types[i];
      int width = slots.rows == 1 ? std::gcd(count, kWidestSharedAccess / byte_size(type)) : 1;
      for (int64_t slot = 0; slot < count; slot += width) {
        Items loaded =
            emitter_.load(type, width, values_.advance(slots.bases[i], type, slot * slots.rows));
        for (int k = 0; k < width; ++k) tuples[slot + k].push_back(loaded[k]);
      }
    }
    return tuples;
  }

  // Combines a group's slots. Gives the total, then the combination of slots 0 to `last`.
  std::pair<Tuple, Tuple> fold(const Slots& slots, int64_t size, llvm::Value* last) {
    size_t width = plan_.types.size();
    auto step = [&](const Items& state, llvm::Value* number, const Tuple& slot) {
      Items next = combine(Tuple(state.begin(), state.begin() + width), slot);
      next.append(select(builder_.CreateICmpSLE(number, last), next,
                         Tuple(state.begin() + width, state.end())));
      return next;
    };
    std::vector<Tuple> unrolled = read(slots, size <= kWarpSize ? size : 1);
    Items state = unrolled.front();
    state.append(unrolled.front());
    for (size_t slot = 1; slot < unrolled.size(); ++slot) {
      state = step(state, builder_.getInt32(slot), unrolled[slot]);
    }
    if (size > kWarpSize) {
      state = emitter_.repeat(
          builder_.getInt32(size - 1), state, [&](llvm::Value* iteration, const Items& carried) {
            llvm::Value* number = builder_.CreateAdd(iteration, builder_.getInt32(1));
            return step(carried, number, read(advanced(slots, number), 1).front());
          });
    }
    return {Tuple(state.begin(), state.begin() + width), Tuple(state.begin() + width, state.end())};
  }

  LevelResult scan_shared(size_t index, const Totals& totals) {
    const ScanLevel& level = plan_.levels[index];
    llvm::Value* digit = digit_of(level);
    llvm::Value* writes =
        level.duplicate.is_zero() ? nullptr : builder_.CreateIsNull(values_.sum(level.duplicate));
    Slots row = slots_of(index);
    std::map<int64_t, Slots> groups;
    for (const auto& [item, total] : totals) {
      Slots group = advanced(row, builder_.getInt32(groups.size() * level.size));
      Slots own = advanced(group, digit);
      for (size_t i = 0; i < total.size(); ++i) {
        emitter_.store(plan_.types[i], total[i], own.bases[i], writes);
      }
      groups.emplace(item, std::move(group));
    }
    emitter_.device().barrier(ir::Scope::Block);

    llvm::Value* last = index == 0 ? digit : builder_.CreateSub(digit, builder_.getInt32(1));
    llvm::Value* exists = index == 0 ? nullptr : builder_.CreateIsNotNull(digit);
    LevelResult result;
    for (const auto& [item, slots] : groups) {
      auto [total, prefix] = fold(slots, level.size, last);
      result.prefixes[item] = {std::move(prefix), exists};
      result.totals[item] = std::move(total);
    }
    return result;
  }

  Emitter& emitter_;
  Builder& builder_;
  ThreadValues values_;
  const ir::Op& op_;
  const ir::ScanPlan& plan_;
};

}  // namespace

void lower_scan(Emitter& emitter, const ir::Op& op) { Scanner(emitter, op).run(); }

}  // namespace tile::lower
