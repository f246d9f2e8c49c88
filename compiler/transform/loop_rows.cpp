#include "compiler/transform/loop_rows.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "compiler/analysis/combiners.h"
#include "compiler/analysis/uniformity.h"
#include "compiler/diagnostics/diagnostic.h"
#include "compiler/ir/nesting.h"
#include "compiler/ir/rows.h"
#include "compiler/transform/dead_code.h"
#include "compiler/transform/row_loop.h"

namespace tile {
namespace {

using namespace ir;
using enum ScalarOp;

// Positions along a row, and those of its last chunk, are i32s.
constexpr int64_t kLongestRow = (int64_t{1} << 31) - (1 << 16);

// Each loop computes its rows afresh, so a chain of n reductions takes n^2 / 2 ops.
constexpr size_t kMostOpsInLoops = 250'000;

struct NeedsWholeRow {
  const Op& op;
  std::string reason;
};

using Ops = std::vector<const Op*>;

Ops accesses_in(const Op& op) {
  Ops accesses;
  const auto note = [&](const Op& each) {
    if (is_access(each) || each.kind == OpKind::Clear) accesses.push_back(&each);
  };
  note(op);
  for (const Region& region : op.regions) walk(region, note);
  return accesses;
}

bool is_same(const Value* a, const Value* b) {
  return a == b || (constant_of(a) && constant_of(a) == constant_of(b));
}

class RowLooper {
 public:
  // `keep_apart` makes sure that two buffers are not one tensor, or gives false.
  RowLooper(Kernel& kernel, const Rows& rows, bool differentiated,
            std::function<bool(int, int)> keep_apart)
      : kernel_(kernel),
        rows_(rows),
        differentiated_(differentiated),
        keep_apart_(std::move(keep_apart)),
        uses_(count_uses(kernel)) {
    walk(kernel.body, [&](const Op& op) {
      times_.emplace(&op, times_.size());
      if (!rows.can_take_in_chunks(op))
        throw NeedsWholeRow{op,
                            "it may only go through elementwise math and broadcasting to "
                            "reductions, scans and stores"};
      if (rows.row_of(op) != nullptr) row_ops_.insert(&op);
    });
  }

  void run() {
    visit(kernel_.body);
    remove_ops(kernel_.body, [&](const Op& op) { return row_ops_.contains(&op); });
    replace_uses(kernel_.body, totals_);
  }

 private:
  // The ops of one loop, in their order.
  struct Group {
    std::map<size_t, const Op*> ops;
    Ops accesses;
    int direction = 0;
  };

  void visit(Region& region) {
    Group waiting;
    const auto flush = [&](Position place) {
      if (!waiting.ops.empty()) write(std::exchange(waiting, {}), region, place);
    };
    for (auto op = region.ops.begin(); op != region.ops.end(); ++op) {
      if (rows_.reduces_row(*op)) {
        const Group group = group_of(*op);
        if (reads_what_waits(group, waiting)) flush(op);
        const Values totals = write(group, region, op);
        for (size_t i = 0; i < totals.size(); ++i) totals_[op->results[i]] = totals[i];
      } else if (row_ops_.contains(&*op)) {
        if (!has_effects(*op)) continue;
        const Group group = group_of(*op);
        if (!can_join(waiting, group)) flush(op);
        for (const auto& [time, each] : group.ops) add(*each, waiting);
      } else {
        if (must_follow(*op, waiting)) flush(op);
        // An earlier iteration has made a loop's writes before any of its ops.
        if (op->kind != OpKind::If) note_writes(accesses_in(*op), times_.at(&*op));
        for (Region& inner : op->regions) visit(inner);
      }
    }
    flush(region.ops.end());
  }

  void add(const Op& op, Group& group) const {
    if (!group.ops.emplace(times_.at(&op), &op).second) return;
    std::ranges::copy(accesses_in(op), std::back_inserter(group.accesses));
    const int direction = rows_.direction_of(op);
    if (direction * group.direction < 0)
      throw NeedsWholeRow{op, "it cannot be scanned in both directions for one result"};
    if (direction != 0) group.direction = direction;
  }

  Group group_of(const Op& sink) const {
    if (has_effects(sink) && std::ranges::any_of(sink.results, [&](const Value* result) {
          return uses_.contains(result);
        }))
      throw NeedsWholeRow{
          sink, "what writes to memory for each of its elements cannot also give a result"};
    Group group;
    for (Ops pending{&sink}; !pending.empty();) {
      const Op& op = *pending.back();
      pending.pop_back();
      if (group.ops.contains(times_.at(&op))) continue;
      add(op, group);
      for (const Value* operand : op.operands) {
        if (rows_.axis_in(operand->type.shape) >= 0) pending.push_back(operand->definition);
      }
    }
    if (has_effects(sink) && !keeps_order(group.accesses, accesses_in(sink), true))
      throw NeedsWholeRow{
          sink, "it cannot be stored over other elements of a tensor that it is loaded from"};
    return group;
  }

  // Whether two accesses that meet do so in the same chunk.
  bool go_in_step(const Op& first, const Op& second) const {
    if (!row_ops_.contains(&first) || !row_ops_.contains(&second)) return false;
    const AccessOp a(first);
    const AccessOp b(second);
    if (a.axes().size() != b.axes().size()) return false;
    for (size_t i = 0; i < a.axes().size(); ++i) {
      const auto is_along = [&](const auto& access) {
        return access.axes()[i].tile_axis == rows_.axis_in(access.value()->type.shape);
      };
      const bool is_same_axis =
          is_same(a.stride(i), b.stride(i)) ||
          (is_defined_by(a.stride(i), OpKind::Stride) &&
           is_defined_by(b.stride(i), OpKind::Stride) &&
           axis_of(*a.stride(i)->definition) == axis_of(*b.stride(i)->definition));
      if (!is_same_axis || is_along(a) != is_along(b) || a.axes()[i].bounded != b.axes()[i].bounded)
        return false;
      const bool moves_row = is_along(a) || !a.axes()[i].bounded;
      if (moves_row && (a.axes()[i].gathered || !is_same(a.position(i), b.position(i))))
        return false;
    }
    return true;
  }

  bool are_apart(int a, int b) const { return a != b && keep_apart_(a, b); }

  // Whether those of one list may run on either side of those of the other. `in_one_loop`, they
  // keep their order within each chunk.
  bool keeps_order(const Ops& some, const Ops& others, bool in_one_loop) const {
    for (const Op* a : some) {
      for (const Op* b : others) {
        if (a == b || (!writes_memory(*a) && !writes_memory(*b)) ||
            (in_one_loop && go_in_step(*a, *b)))
          continue;
        if (!are_apart(buffer_of(*a), buffer_of(*b))) return false;
      }
    }
    return true;
  }

  const Value* extent_of(const Group& group) const {
    return rows_.extent_of(rows_.row_of(*group.ops.begin()->second)->type.shape);
  }

  bool can_join(const Group& waiting, const Group& group) const {
    return waiting.ops.empty() ||
           (extent_of(waiting) == extent_of(group) && waiting.direction * group.direction >= 0 &&
            keeps_order(waiting.accesses, group.accesses, true));
  }

  bool reads_what_waits(const Group& group, const Group& waiting) const {
    return std::ranges::any_of(waiting.accesses, [&](const Op* write) {
      Ops later = group.accesses;
      std::erase_if(later, [&](const Op* load) { return times_.at(load) < times_.at(write); });
      return !keeps_order({write}, later, false);
    });
  }

  bool must_follow(const Op& op, const Group& waiting) const {
    bool has_rows = false;
    for (const Region& region : op.regions)
      walk(region, [&](const Op& inner) { has_rows |= row_ops_.contains(&inner); });
    const Ops accesses = accesses_in(op);
    const auto orders = [](const Op* access) {
      return access->kind == OpKind::Atomic && !is_relaxed_atomic(*access);
    };
    return has_rows || std::ranges::any_of(accesses, orders) ||
           !keeps_order(waiting.accesses, accesses, false);
  }

  // After a release, another block may write any tensor.
  void note_writes(const Ops& accesses, size_t time) {
    const auto note = [&](int buffer) {
      last_writes_[buffer] = std::max(last_writes_[buffer], time);
    };
    for (const Op* access : accesses) {
      if (writes_memory(*access)) note(buffer_of(*access));
      for (int buffer = 0; access->kind == OpKind::Atomic && !is_relaxed_atomic(*access) &&
                           buffer < std::ssize(kernel_.buffers);
           ++buffer) {
        const int parameter = kernel_.buffers[buffer].parameter;
        if (parameter >= 0 && kernel_.parameters[parameter].permission == Permission::Mut)
          note(buffer);
      }
    }
  }

  Values write(const Group& group, Region& region, Position place) {
    for (const Op* load : group.accesses) {
      for (const auto& [buffer, time] : last_writes_) {
        if (!writes_memory(*load) && time > times_.at(load) && !are_apart(buffer, buffer_of(*load)))
          throw NeedsWholeRow{*load,
                              fmt::format("it cannot be used after `{}` has been overwritten",
                                          kernel_.buffers[buffer].name)};
      }
    }
    if (written_ops_ += group.ops.size(); written_ops_ > kMostOpsInLoops) {
      throw NeedsWholeRow{*group.ops.rbegin()->second,
                          fmt::format("it is computed again for each reduction, and that may take "
                                      "at most {} operations in all",
                                      kMostOpsInLoops)};
    }
    for (const Op* access : group.accesses) note_writes({access}, times_.at(access));
    Ops ops;
    for (const auto& [time, op] : group.ops) ops.push_back(op);
    return write_row_loop(ops, rows_, group.direction, differentiated_,
                          Builder(kernel_, region, place));
  }

  Kernel& kernel_;
  const Rows& rows_;
  bool differentiated_;
  std::function<bool(int, int)> keep_apart_;
  std::unordered_map<const Value*, int> uses_;
  std::unordered_map<const Op*, size_t> times_;  // In the order of the source.
  std::set<const Op*> row_ops_;
  std::map<int, size_t> last_writes_;  // By buffer, of those that no longer wait.
  ValueMap totals_;
  size_t written_ops_ = 0;
};

// A running maximum would give a tie's gradient to one side, where the elements should share it. So
// the result is written as best + mean(x - best), over the elements x that equal it.
void share_ties(Kernel& kernel, const Rows& rows) {
  rewrite(kernel.body, [&](Region& region, Position op) {
    const auto combiner = rows.reduces_row(*op) ? simple_combiner(*op) : std::nullopt;
    if ((combiner != Min && combiner != Max) || !is_float(op->result()->type.element)) return;
    Builder out = Builder::after(kernel, region, op);
    const Type type = op->result()->type;
    out.intercept(op->results[0], type, [&](Value* total) {
      Value* best = out.widen(out.value(OpKind::Detach, {total}, type));
      Value* x = out.widen(source_of(*op));
      Value* level = out.fit(best, x->type.shape);
      Value* ties = out(Eq, {x, level});
      Value* gap = out.fit(out.where(ties, out(Sub, {x, level})), type.shape);
      Value* count = out.fit(out.convert(ties, x->type.element), type.shape);
      Value* is_finite = out(Lt, {out(Abs, {best}), out.number_like(best, INFINITY)});
      return out.convert(out(Select, {is_finite, out(Add, {best, out(Div, {gap, count})}), best}),
                         type.element);
    });
  });
}

void require_lengths(Kernel& kernel, const Rows& rows) {
  Builder out(kernel, kernel.body, kernel.span);
  const auto require = [&](ScalarOp test, int64_t length, int64_t bound, std::string_view rule) {
    Value* holds = out(test, {rows.extents().at(length), out.integer(kernel.index_type, bound)});
    out.add(OpKind::Require, {holds}, {},
            fmt::format("{} {}", kernel.sizes[size_of_row(length)], rule));
  };
  for (const auto& [length, extent] : rows.extents())
    require(Le, length, kLongestRow, "is the length of a tile, which can be at most 2^31 - 2^16");
  Ops partial;
  walk(kernel.body, [&](const Op& op) {
    if (rows.reduces_row(op) && !identity_of(op)) partial.push_back(&op);
  });
  for (const Op* reduce : partial) {
    out.set_span(reduce->span);
    require(Gt, std::ranges::max(source_of(*reduce)->type.shape), 0,
            "must be at least 1: this has no value for an empty tile");
  }
}

// Two parameters overlap only if they are the same view. Empty ones may have no address.
void require_apart(Kernel& kernel, int a, int b) {
  const Builder out(kernel, kernel.body, kernel.span);
  const auto address = [&](int buffer) {
    return out.value(OpKind::Address, {}, {ScalarType::I64}, buffer);
  };
  Value* holds = out(Or, {out(Ne, {address(a), address(b)}),
                          out(Eq, {address(a), out.integer(ScalarType::I64, 0)})});
  out.add(OpKind::Require, {holds}, {},
          fmt::format(
              "rows of this length are read more than once, so `{}` and `{}` cannot be one tensor",
              kernel.buffers[a].name, kernel.buffers[b].name));
}

bool may_be_one_view(const Kernel& kernel, const Buffer& a, const Buffer& b) {
  return !a.is_shared() && !b.is_shared() && byte_size(a.element) == byte_size(b.element) &&
         kernel.parameters[a.parameter].shape.size() == kernel.parameters[b.parameter].shape.size();
}

}  // namespace

void loop_rows(Kernel& kernel, bool differentiated) {
  remove_dead_code(kernel, true);
  const Rows rows(kernel);
  require_lengths(kernel, rows);
  if (differentiated) share_ties(kernel, rows);
  std::set<std::pair<int, int>> apart;
  try {
    RowLooper(kernel, rows, differentiated, [&](int a, int b) {
      if (may_be_one_view(kernel, kernel.buffers[a], kernel.buffers[b]))
        apart.insert(std::minmax(a, b));
      return true;
    }).run();
  } catch (const NeedsWholeRow& failure) {
    const Value* row = rows.row_of(failure.op);
    const std::string& size = kernel.sizes[size_of_row(row ? std::ranges::max(row->type.shape)
                                                           : rows.extents().begin()->first)];
    throw CompileError(
        "run-time-extent", failure.op.span,
        fmt::format("this tile has the run-time extent `{}`, so {}", size, failure.reason))
        .note(
            fmt::format("to compile the kernel for each value of it, declare `kernel {}<{}>(...)`",
                        kernel.name, size));
  }
  for (const auto& [a, b] : apart) require_apart(kernel, a, b);
  remove_dead_code(kernel, true);
  analyze_uniformity(kernel);
}

bool loop_long_rows(Kernel& kernel, int64_t length,
                    const std::function<bool(int, int)>& are_apart) try {
  const Rows rows(kernel, length);
  RowLooper(kernel, rows, false, are_apart).run();
  return true;
} catch (const NeedsWholeRow&) {
  return false;
}

}  // namespace tile
