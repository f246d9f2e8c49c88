#include "compiler/transform/take_turns.h"

#include <fmt/format.h>

#include <algorithm>

#include "compiler/analysis/footprints.h"
#include "compiler/analysis/uniformity.h"
#include "compiler/arch/arch.h"
#include "compiler/ir/op_table.h"
#include "compiler/layout/rounding.h"
#include "compiler/transform/regrid.h"
#include "compiler/transform/thread_state.h"

namespace tile {
namespace {

using namespace ir;
using enum ScalarOp;
using enum ScalarType;

// Elements are hashed to this many slots. A prime spreads those of any stride evenly.
constexpr int64_t kSlots = 1021;

// Those who take turns are a block's threads, which have scalars, or the elements of tiles.
struct Turns {
  Value* own;
  Value* count;
};

Values for_each(Builder& out, const Values& values, const Builder::Body& body) {
  return values[0]->type.is_tile() ? out.map(values, body) : body(values);
}

Values after_first(const Values& values, size_t skipped = 1) {
  return {values.begin() + static_cast<ptrdiff_t>(skipped), values.end()};
}

Value* element_numbers(const Builder& out, const Shape& shape) {
  Value* number = out.iota(shape, 0);
  for (int axis = 1; axis < std::ssize(shape); ++axis)
    number = out(Add, {out(Mul, {number, out.integer(I32, shape[axis])}), out.iota(shape, axis)});
  return number;
}

// The last goes first, so that an adjoint follows the last of several stores.
Turns one_at_a_time(const Builder& out, Value* number, int64_t count) {
  return {out(Sub, {out.integer(I32, count - 1), number}), out.integer(I32, count)};
}

Value* slot_of(const Builder& out, Value* offset) {
  return out.convert(out(Rem, {out.convert(offset, U32), out.integer(U32, kSlots)}), I32);
}

// In each round, the highest number that still waits for a slot gets its turn. So the order within
// an element does not depend on the hash. A slot of -1 waits for nobody.
Turns by_slots(Builder& out, Value* number, int64_t count, Value* slot) {
  Kernel& kernel = out.kernel();
  const int table = static_cast<int>(kernel.buffers.size());
  kernel.buffers.push_back({fmt::format("turns{}", table), I32, -1, {kSlots}, out.span()});
  // It takes whether one waits, its slot and an operand.
  const auto touch = [&](OpKind kind, const Values& each) {
    return out.when(each[0], [&](const Values&) {
      const Values operands{out.convert(each[1], kernel.index_type),
                            out.integer(kernel.index_type, kSlots),
                            out.integer(I64, byte_size(I32)), each.back()};
      return Values{out.value(kind, operands, {I32}, Access{table, {AccessAxis{}}, AtomicOp::Max})};
    });
  };
  Value* zero = out.integer(I32, 0);
  Value* one = out.integer(I32, 1);
  Value* bid = out(Add, {number, one});
  Value* goes_on = nullptr;
  const auto hold_round = [&](const Values& state) {
    Value* waits = out(Lt, {state[1], zero});
    out.add(OpKind::Clear, {}, {}, table);
    for_each(out, {waits, slot, bid}, [&](const Values& each) {
      touch(OpKind::Atomic, each);
      return Values();
    });
    Value* highest = for_each(out, {waits, slot}, [&](const Values& each) {
      return touch(OpKind::Load, joined(each, {zero}));
    })[0];
    Value* turn = out(Select, {out(Eq, {highest, bid}), state[0], state[1]});
    Value* left = out.convert(out(Lt, {turn, zero}), I32);
    goes_on = out.is_nonzero(left->type.is_tile() ? out.fit(left, {}) : out.sum_over_threads(left));
    return Values{turn, out(Add, {state[0], one})};
  };
  Value* undecided = out.where(out(Ge, {slot, zero}), out.integer(I32, -1));
  Op& loop = out.repeat(out.integer(I32, count), {undecided, one}, hold_round);
  LoopOp(loop).continues() = goes_on;
  return {loop.results[0], loop.results[1]};
}

// `act` takes whether it is one's turn, and then the op's results so far.
Op& in_rounds(Builder& out, const Op& op, Turns turns, const Builder::Body& act) {
  Values zeros;
  for (const Value* result : op.results) zeros.push_back(out.zero(result->type));
  return out.repeat(turns.count, zeros, [&](const Values& state) {
    return act(joined({out(Eq, {turns.own, state[0]})}, after_first(state)));
  });
}

void replace_by(const Builder& out, Region& region, Position op, Values results) {
  for (size_t i = 0; i < results.size(); ++i) {
    if (const auto& layout = op->results[i]->layout) results[i] = out.exchange(results[i], *layout);
  }
  replace_op(region, op, results);
}

// Only a gathered axis can name an element twice. The others' positions are moved outside.
Values window_in_turns(Builder& out, const Op& atomic, const Values& operands, size_t axis) {
  const AccessOp window(atomic);
  while (axis < window.axes().size() && !window.axes()[axis].gathered) ++axis;
  if (axis == window.axes().size())
    return out.add(atomic.kind, operands, types_of(atomic.results), atomic.attribute).results;

  Value* positions = window.position(axis);
  const Shape& shape = positions->type.shape;
  Shape line(shape.size(), 1);
  line[window.axes()[axis].tile_axis] = window.length(axis);
  Value* zero = out.number_like(positions, 0);
  Value* own =
      out.value(OpKind::Slice, joined({positions, zero}, Values(shape.size(), out.integer(I32, 0))),
                {positions->type.element, line});
  Value* is_inside = out(And, {out(Ge, {own, zero}), out(Lt, {own, window.extent(axis)})});
  const Turns turns = by_slots(out, element_numbers(out, line), window.length(axis),
                               out(Select, {is_inside, slot_of(out, own), out.integer(I32, -1)}));
  const auto act = [&](const Values& state) {
    Value* acts = out.fit(state[0], shape);
    Values masked = operands;
    masked[3 * axis] = out(Select, {acts, positions, out.number_like(positions, -1)});
    Values results = window_in_turns(out, atomic, masked, axis + 1);
    for (Value*& result : results) result = out(Select, {acts, result, state[1]});
    return results;
  };
  return in_rounds(out, atomic, turns, act).results;
}

// A statement is a Map, or an op that each thread runs by itself.
Values inputs_of(const Op& statement) {
  return statement.kind == OpKind::Map ? statement.operands : Values();
}

Values copy_work(const Builder& out, const Op& statement, const Values& inputs) {
  ValueMap copies;
  if (statement.kind != OpKind::Map) return out.copy(statement, copies).results;
  const Region& body = statement.regions[0];
  for (size_t i = 0; i < inputs.size(); ++i) copies[body.arguments[i]] = inputs[i];
  for (const Op& op : body.ops) out.copy(op, copies);
  Values results;
  for (Value* yield : body.yields) results.push_back(lookup(copies, yield));
  return results;
}

Op& statement_in_turns(Builder& out, const Op& statement, Turns turns) {
  return in_rounds(out, statement, turns, [&](const Values& state) {
    return for_each(out, joined(state, inputs_of(statement)), [&](const Values& each) {
      Values kept = after_first(each);
      kept.resize(statement.results.size());
      return out.branch(
          each[0],
          [&](const Values&) { return copy_work(out, statement, after_first(each, state.size())); },
          [&](const Values&) { return kept; });
    });
  });
}

std::vector<const Op*> all_ops_of(const Op& op) {
  std::vector<const Op*> ops{&op};
  for (const Region& region : op.regions)
    walk(region, [&](const Op& inner) { ops.push_back(&inner); });
  return ops;
}

class ThreadOrder {
 public:
  ThreadOrder(Kernel& kernel, const std::set<int>& buffers)
      : kernel_(kernel), buffers_(buffers), uses_(count_uses(kernel)) {}

  bool is_ordered(const Op& op) const {
    return op.kind == OpKind::Atomic && writes_memory(op) && buffers_.contains(buffer_of(op));
  }

  void order(Region& region) {
    for (const Position op : holders_in(region)) {
      Builder out(kernel_, region, op);
      if (is_access(*op) ? op->per_thread : has_varying_control(*op)) {
        replace_by(out, region, op, statement_in_turns(out, *op, turns_for(out, *op)).results);
      } else if (is_access(*op)) {
        replace_by(out, region, op, window_in_turns(out, *op, op->operands, 0));
      } else {
        for (Region& inner : op->regions) order(inner);
      }
    }
  }

 private:
  int64_t count_ordered(const Op& op) const {
    return std::ranges::count_if(all_ops_of(op), [&](const Op* each) { return is_ordered(*each); });
  }

  std::vector<Position> holders_in(Region& region) const {
    std::vector<Position> holders;
    for (auto op = region.ops.begin(); op != region.ops.end(); ++op) {
      if (count_ordered(*op) > 0) holders.push_back(op);
    }
    return holders;
  }

  Turns turns_for(Builder& out, Op& statement) {
    if (uses_lanes(statement)) {
      order_lanes(statement);
      return one_at_a_time(out, out(Div, {out.thread_index(), out.integer(I32, kWarpSize)}),
                           ceil_div(kernel_.threads, kWarpSize));
    }
    const Values tiles = inputs_of(statement);
    Value* number = tiles.empty() ? out.thread_index() : element_numbers(out, tiles[0]->type.shape);
    const int64_t count = tiles.empty() ? kernel_.threads : element_count(tiles[0]->type.shape);
    if (!can_foresee_element(statement)) return one_at_a_time(out, number, count);
    Value* slot = for_each(out, joined({number}, tiles), [&](const Values& each) {
      return Values{foresee_slot(out, statement, after_first(each))};
    })[0];
    return by_slots(out, number, count, slot);
  }

  // A warp stays together for its lane operations, and takes turns between them. The ballot that
  // ends each round gets a barrier of the warp.
  void order_lanes(Op& statement) {
    for (Region& region : statement.regions) {
      for (const Position op : holders_in(region)) {
        if (uses_lanes(*op)) {
          order_lanes(*op);
          continue;
        }
        Builder out(kernel_, region, op);
        Value* lane = out(And, {out.thread_index(), out.integer(I32, kWarpSize - 1)});
        const Turns turns = one_at_a_time(out, lane, kWarpSize);
        Op& loop = statement_in_turns(out, *op, turns);
        const Builder last(kernel_, loop.regions[0], op->span);
        Value* waits = last(Gt, {turns.own, ForOp(loop).index()});
        LoopOp(loop).continues() = last.is_nonzero(last.value(OpKind::Ballot, {waits}, {U32}));
        replace_by(out, region, op, loop.results);
      }
    }
  }

  // Whether it has at most one ordered atomic to do, which goes to the same element whatever the
  // statement writes.
  bool can_foresee_element(const Op& statement) const {
    const std::vector<const Op*> ops = all_ops_of(statement);
    std::set<int> written;
    for (const Op* op : ops) {
      if (writes_memory(*op)) written.insert(buffer_of(*op));
    }
    return count_ordered(statement) == 1 && std::ranges::none_of(ops, [&](const Op* op) {
             return is_loop(*op) ||
                    (is_access(*op) && !is_ordered(*op) && written.contains(buffer_of(*op)) &&
                     !op->results.empty() && uses_.contains(op->result()));
           });
  }

  // Runs the statement without its effects.
  Value* foresee_slot(const Builder& out, const Op& statement, const Values& inputs) const {
    Region work;
    copy_work({kernel_, work, out.span()}, statement, inputs);
    const auto hash = [](const Builder& at, const Op& atomic, Value*) {
      const AccessOp access(atomic);
      Value* offset = at.integer(I64, 0);
      for (size_t axis = 0; axis < access.axes().size(); ++axis) {
        Value* position = at.convert(access.position(axis), I64);
        offset = at(Add, {offset, at(Mul, {position, access.stride(axis)})});
      }
      return slot_of(at, offset);
    };
    Value* slot = thread_state(
        kernel_, work, out.integer(I32, -1), [&](const Op& op) { return is_ordered(op); }, hash);
    rewrite(work, [&](Region& region, Position op) {
      if (!has_trait(*op, kEffect)) return;
      replace_op(region, op, op->results.empty() ? Values() : Values{out.zero(op->result()->type)});
    });
    out.splice(work.ops);
    return slot;
  }

  Kernel& kernel_;
  const std::set<int>& buffers_;
  std::unordered_map<const Value*, int> uses_;
};

}  // namespace

bool uses_lanes(const Op& op) {
  return std::ranges::any_of(all_ops_of(op),
                             [](const Op* each) { return has_trait(*each, kLanes); });
}

void run_blocks_in_turn(Kernel& kernel) {
  Regridder grid(kernel);
  const Builder& out = grid.out;
  Values extents;
  Value* total = out.integer(I64, 1);
  for (Value* extent : grid.extents) {
    extents.push_back(out.convert(out(Max, {extent, grid.number(0)}), I64));
    total = out(Mul, {total, extents.back()});
  }
  out.add(OpKind::Grid, {grid.number(1)}, {});
  grid.finish({out.integer(I64, 0), total, out.integer(I64, 1)}, [&](Value* block) {
    Values tids(extents.size());
    for (size_t axis = tids.size(); axis-- > 0;) {
      tids[axis] =
          out.convert(axis > 0 ? out(Rem, {block, extents[axis]}) : block, kernel.index_type);
      block = out(Div, {block, extents[axis]});
    }
    return tids;
  });
}

void run_threads_in_turn(Kernel& kernel, const std::set<int>& buffers) {
  if (!kernel.has_blocks || kernel.threads == 1) return;
  analyze_uniformity(kernel);
  ThreadOrder order(kernel, buffers);
  walk(kernel.body, [&](Op& op) {
    if (order.is_ordered(op)) AccessOp(op).access().in_order = true;
  });
  order.order(kernel.body);
}

}  // namespace tile
