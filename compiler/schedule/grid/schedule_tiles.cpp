// The tile scheduler. Block (i, j) of a matrix product loads a row of tiles by i and a column of
// them by j. Three things follow from which of the grid's axes each prefetch depends on:
//
// - Blocks that run together should cover a square of the grid, not a row: L2 then holds all that
//   they load.
// - Blocks (i, j) and (i + 1, j) load the same column. In a cluster, each multicasts half of it.
// - A persistent block prefetches for its next tile during this one's epilogue.
//
// Persistent blocks take their tiles by turns, which is fair only if those are equally long. Under
// a causal mask they are not, but the first and the last together are as long as any such pair.
#include <algorithm>
#include <set>
#include <utility>

#include "compiler/analysis/backward_slice.h"
#include "compiler/analysis/host_values.h"
#include "compiler/analysis/trend.h"
#include "compiler/schedule/passes.h"
#include "compiler/transform/regrid.h"

namespace tile {
namespace {

using namespace ir;
using enum ScalarOp;

using AxisSet = std::set<int>;

// A multi-stage buffer that a loop fills, and the axes of the grid on which its contents depend.
struct PrefetchedOperand {
  int buffer;
  AxisSet axes;
};

AxisSet axes_behind(const Kernel& kernel, const auto& root) {
  BackwardSlice slice(kernel.body);
  slice.add(root);
  return grid_axes_in(slice);
}

Value* product(const Builder& builder, const Values& factors) {
  Value* result = factors[0];
  for (Value* factor : std::span(factors).subspan(1)) result = builder(Mul, {result, factor});
  return result;
}

class TileScheduler {
 public:
  TileScheduler(ScheduledKernel& kernel, const Target& target)
      : kernel_(kernel),
        target_(target),
        heuristics_(target.heuristics()),
        rank_(std::ssize(grid_of(kernel).operands)) {
    collect(kernel.body, false, false);
  }

  void run() {
    find_axes_to_group();
    const Why why_not_reordered{uses_atomic_result() ? Obstacle::AtomicResult : Obstacle::None};
    if (rows_ >= 0)
      remark(FastPath::GroupedOrder, why_not_reordered, {rows_, heuristics_.rows_of_block_group});
    for (const int axis : lengthening_) remark(FastPath::LongestFirst, why_not_reordered, {axis});
    if (target_.arch->has(kTma)) {
      const Why not_persistent = why_not_reordered ? why_not_reordered : why_not_persistent();
      kernel_.persistent = !not_persistent;
      remark(FastPath::Persistent, not_persistent);
      if (pairs_blocks()) remark(FastPath::PairedBlocks, {}, {*uneven_.begin()});
      const Why not_multicast = form_clusters();
      if (!operands_.empty()) remark(FastPath::Multicast, not_multicast, {clustered_});
    }
    if (!why_not_reordered &&
        (kernel_.persistent || rows_ >= 0 || !lengthening_.empty() || interleaves_lines()))
      rewrite();
  }

 private:
  void remark(FastPath path, Why missed, std::vector<int64_t> numbers = {}) {
    kernel_.remarks.push_back({grid_of(kernel_).span, path, missed, -1, std::move(numbers)});
  }

  bool uses_atomic_result() const {
    const auto uses = count_uses(kernel_);
    bool used = false;
    walk(kernel_.body, [&](const Op& op) {
      used |= op.kind == OpKind::Atomic && !op.results.empty() && uses.contains(op.result());
    });
    return used;
  }

  bool reports() const {
    return contains(kernel_.body, OpKind::Print) || contains(kernel_.body, OpKind::Assert);
  }

  void collect(const Region& region, bool in_loop, bool in_some_blocks) {
    for (const Op& op : region.ops) {
      if (op.kind == OpKind::Prefetch && in_loop)
        operands_.push_back({buffer_of(op), axes_behind(kernel_, op)});
      same_prefetches_ &= op.kind != OpKind::Prefetch || !in_some_blocks;
      if (is_loop(op) && contains(LoopOp(op).body(), OpKind::Mma)) note_length(op);
      if (op.kind == OpKind::Load && !kernel_.buffers[buffer_of(op)].is_shared())
        idempotent_ &= plan_of<AccessPlan>(op).invariant;
      for (const Region& inner : op.regions) {
        const bool differs = contains(inner, OpKind::Prefetch) && !axes_behind(kernel_, op).empty();
        collect(inner, in_loop || is_loop(op), in_some_blocks || differs);
      }
    }
  }

  void note_length(const Op& loop) {
    BackwardSlice bounds(kernel_.body);
    bounds.add(loop);
    const AxisSet axes = grid_axes_in(bounds);
    uneven_.insert(axes.begin(), axes.end());
    if (!axes.empty()) {
      lengths_are_arithmetic_ &= std::ranges::none_of(
          bounds.ops(), [](const Op* op) { return is_access(*op) || op->kind == OpKind::Loop; });
    }
    for (int axis = 0; loop.kind == OpKind::For && axis < rank_; ++axis) {
      const Trend start = trend_along(ForOp(loop).start(), axis);
      const Trend stop = trend_along(ForOp(loop).stop(), axis);
      if (stop == Trend::Rises) lengthening_.insert(axis);
      has_triangle_ |= (start == Trend::Level && stop == Trend::Rises) ||
                       (start == Trend::Rises && stop == Trend::Level);
    }
  }

  bool can_pair_blocks() const {
    return uneven_.size() == 1 && has_triangle_ && lengths_are_arithmetic_ && rows_ < 0;
  }
  bool interleaves_lines() const {
    return !kernel_.persistent && rows_ < 0 && rank_ > 1 && uneven_.contains(rank_ - 1) &&
           lengths_are_arithmetic_;
  }
  bool pairs_blocks() const { return kernel_.persistent && !uneven_.empty(); }

  bool some_operand_follows(int axis, int but_not) const {
    return std::ranges::any_of(operands_, [&](const PrefetchedOperand& operand) {
      return operand.axes.contains(axis) && !operand.axes.contains(but_not);
    });
  }

  void find_axes_to_group() {
    for (int columns = 0; columns < rank_; ++columns) {
      for (int rows = 0; rows < columns; ++rows) {
        if (!some_operand_follows(rows, columns) || !some_operand_follows(columns, rows)) continue;
        rows_ = rows;
        columns_ = columns;
      }
    }
  }

  Why why_not_persistent() const {
    if (!kernel_.has_producer()) return {Obstacle::NeedsProducer};
    // Only the hardware can share out blocks that differ in length.
    if (!uneven_.empty() && !can_pair_blocks()) return {Obstacle::UnevenBlocks};
    if (!std::ranges::all_of(grid_of(kernel_).operands, host_can_compute))
      return {Obstacle::GridHasBranches};
    // A block of one warpgroup leaves room for others, which overlap with it by themselves.
    if (kernel_.threads <= kWarpgroupSize && kernel_.hints.cluster != 2)
      return {Obstacle::OneWarpgroup};
    return {};
  }

  Stages* shareable(const PrefetchedOperand& operand, int axis) {
    Stages& stages = kernel_.stages.at(operand.buffer);
    const bool halves =
        stages.tile.panels() * (stages.tile.rows / SharedTile::kRowsOfPattern) % 2 == 0;
    return stages.has_producer && stages.uses_tma() && halves && !operand.axes.contains(axis)
               ? &stages
               : nullptr;
  }

  Why form_clusters() {
    if (!kernel_.persistent) return {Obstacle::NotPersistent};
    if (pairs_blocks()) return {Obstacle::UnevenBlocks};
    if (!idempotent_) return {Obstacle::LoadsWhatItWrites};
    const auto adds = [](const auto& entry) { return entry.second.adds; };
    if (reports() || contains(kernel_.body, OpKind::Atomic) ||
        std::ranges::any_of(kernel_.stages, adds))
      return {Obstacle::NotRepeatable};
    if (kernel_.hints.cluster == 1) return {Obstacle::Hint};
    if (!target_.arch->has_multicast() || target_.max_cluster() < 2) return {Obstacle::NoMulticast};
    int64_t most = kernel_.hints.cluster == 2 ? 1 : heuristics_.least_bytes_to_multicast;
    for (int axis = 0; axis < rank_; ++axis) {
      int64_t bytes = 0;
      for (const PrefetchedOperand& operand : operands_) {
        if (const Stages* stages = shareable(operand, axis)) bytes += stages->tile.bytes();
      }
      if (bytes < most || constant_int(grid_of(kernel_).operands[axis]) == 1) continue;
      most = bytes;
      clustered_ = axis;
    }
    if (clustered_ < 0) return {Obstacle::LittleInCommon, most};
    kernel_.cluster = 2;
    kernel_.blocks_communicate = true;
    for (const PrefetchedOperand& operand : operands_) {
      if (Stages* stages = shareable(operand, clustered_)) stages->multicast = true;
    }
    return {};
  }

  void rewrite() {
    const ScalarType type = kernel_.index_type;
    const bool names_blocks = reports();
    const auto grid = std::ranges::find(kernel_.body.ops, OpKind::Grid, &Op::kind);
    Region work;
    work.ops.splice(work.ops.end(), kernel_.body.ops, std::next(grid), kernel_.body.ops.end());

    const Builder before(kernel_, kernel_.body, grid);
    const Values extents = grid->operands;
    Value* blocks = product(before, extents);
    Value* is_paired = nullptr;
    if (kernel_.persistent) {
      Value* processors =
          before.convert(before.value(OpKind::Processors, {}, {ScalarType::I32}), type);
      Value* room = before(Max, {before(Div, {processors, before.integer(type, kernel_.cluster)}),
                                 before.integer(type, 1)});
      if (pairs_blocks()) is_paired = pairing_pays(before, blocks, extents[*uneven_.begin()], room);
      blocks = is_paired ? before(Select, {is_paired, room, blocks}) : before(Min, {blocks, room});
    }
    grid->operands = {blocks};
    kernel_.fastest_axis = -1;

    Builder out(kernel_, kernel_.body, grid->span);
    Value* own = out.tid(0);
    const auto run_block = [&](const Values& number) {
      Values indices = is_paired             ? member_of_pair(out, number[0], extents, is_paired)
                       : interleaves_lines() ? member_of_lines(out, number[0], extents)
                       : clustered_ < 0      ? unravel(out, number[0], extents)
                                             : member_of_cluster(out, number[0], extents, work);
      for (const int axis : lengthening_) {
        Value* last = out(Sub, {extents[axis], out.integer(type, 1)});
        indices[axis] = out(Sub, {last, indices[axis]});
      }
      if (names_blocks) name_block(out, indices, extents);
      place_work(out, work, indices);
      return Values();
    };
    if (is_paired) {
      take_pairs(out, own, product(out, extents), blocks, is_paired, run_block);
    } else if (kernel_.persistent) {
      out.loop({own, count_work(out, extents), blocks}, {}, run_block);
    } else {
      run_block({own});
    }
  }

  static Value* half_rounded_up(const Builder& out, Value* count) {
    return out(Sub, {count, out(Div, {count, out.number_like(count, 2)})});
  }

  // Pairs are coarse, so some multiprocessors idle in the last round. That must cost less than the
  // blocks' starts would. If not, each tile has a block of its own, and the hardware shares them
  // out.
  Value* pairing_pays(const Builder& out, Value* tiles, Value* extent, Value* room) const {
    const auto wide = [&](Value* value) { return out.convert(value, ScalarType::I64); };
    const auto number = [&](int64_t value) { return out.integer(ScalarType::I64, value); };
    Value* pairs = wide(half_rounded_up(out, tiles));
    Value* idle = out(Rem, {out(Sub, {wide(room), out(Rem, {pairs, wide(room)})}), wide(room)});
    Value* saved = out(Mul, {pairs, number(heuristics_.iterations_to_start_pair)});
    return out(And, {out(Gt, {tiles, room}), out(Lt, {out(Mul, {idle, wide(extent)}), saved})});
  }

  // Block b takes the tiles 2b and 2b + 1, and then those 2 * blocks further on.
  static void take_pairs(Builder& out, Value* own, Value* tiles, Value* blocks, Value* is_paired,
                         const Builder::Body& run_block) {
    Value* one = out.number_like(own, 1);
    Value* first = out(Select, {is_paired, out(Add, {own, own}), own});
    Value* stride = out(Add, {blocks, out(Select, {is_paired, blocks, out.number_like(own, 0)})});
    Value* left = out(Max, {out(Sub, {tiles, first}), out.number_like(own, 0)});
    Value* whole = out(Div, {left, stride});
    Value* rest = out(Min, {out(Rem, {left, stride}), out.number_like(own, 2)});
    Value* count = out(Select, {is_paired, out(Add, {out(Add, {whole, whole}), rest}), one});
    out.repeat(count, {}, [&](const Values& turn) {
      Value* pair = out(Add, {first, out(Mul, {out(Shr, {turn[0], one}), stride})});
      return run_block({out(Add, {pair, out(And, {turn[0], one})})});
    });
  }

  // Consecutive numbers go 0, n - 1, 1, n - 2, ... along the uneven axis, which runs fastest.
  Values member_of_pair(const Builder& out, Value* number, Values extents, Value* is_paired) const {
    const int axis = *uneven_.begin();
    Value* one = out.number_like(number, 1);
    Value* extent = std::exchange(extents[axis], one);
    Value* place = out(Rem, {number, extent});
    Values indices = unravel(out, out(Div, {number, extent}), extents);
    Value* half = out(Shr, {place, one});
    Value* is_second = out(Eq, {out(And, {place, one}), one});
    Value* end = out(Select, {is_second, out(Sub, {out(Sub, {extent, one}), half}), half});
    indices[axis] = out(Select, {is_paired, end, place});
    return indices;
  }

  // If each line along the last axis had its own turn, the last one's longest block would start
  // late, and end alone. So lines go in groups that fill the device twice, each with all of its
  // long blocks first. More lines would not fit L2. The first group is the short one.
  Values member_of_lines(const Builder& out, Value* number, Values extents) const {
    Value* one = out.number_like(number, 1);
    Value* length = std::exchange(extents.back(), one);
    Value* processors =
        out.convert(out.value(OpKind::Processors, {}, {ScalarType::I32}), kernel_.index_type);
    Value* group =
        out(Max, {out(Div, {out(Add, {processors, processors}), out(Max, {length, one})}), one});
    Value* odd = out(Rem, {product(out, extents), group});
    Value* line = out(Div, {number, length});
    Value* is_odd = out(Lt, {line, odd});
    Value* first = out(Select, {is_odd, out.number_like(number, 0),
                                out(Sub, {line, out(Rem, {out(Sub, {line, odd}), group})})});
    Value* height = out(Select, {is_odd, odd, group});
    Value* within = out(Sub, {number, out(Mul, {first, length})});
    Values indices = unravel(out, out(Add, {first, out(Rem, {within, height})}), extents);
    indices.back() = out(Div, {within, height});
    return indices;
  }

  // In blocks, or in clusters.
  Value* count_work(const Builder& out, Values extents) const {
    if (clustered_ < 0) return product(out, extents);
    if (same_prefetches_) return half_rounded_up(out, product(out, extents));
    extents[clustered_] = half_rounded_up(out, extents[clustered_]);
    return product(out, extents);
  }

  static void name_block(const Builder& out, const Values& indices, const Values& extents) {
    Value* number = indices[0];
    for (size_t axis = 1; axis < indices.size(); ++axis)
      number = out(Add, {out(Mul, {number, extents[axis]}), indices[axis]});
    out.add(OpKind::NameBlock, {out.convert(number, ScalarType::I64)}, {});
  }

  // An odd extent, such as 1, leaves a last line of blocks with no neighbours. They pair off among
  // themselves, and each loads all that it needs. That takes blocks which fill and release as many
  // stages. A block that is left alone has a partner that does the same work, and stores the same
  // values.
  Values member_of_cluster(const Builder& out, Value* cluster, const Values& extents,
                           Region& work) const {
    Value* one = out.number_like(cluster, 1);
    Value* rank = out.tid(1);
    const auto member = [&](Value* pair) { return out(Add, {out(Add, {pair, pair}), rank}); };
    Values counts = extents;
    counts[clustered_] = one;
    Value* line = product(out, counts);
    Value* last = out(Sub, {extents[clustered_], one});
    Value* pairs = half_rounded_up(out, same_prefetches_ ? last : extents[clustered_]);
    Value* past = out(Sub, {cluster, out(Mul, {pairs, line})});
    Value* are_neighbours = out(Lt, {past, out.number_like(cluster, 0)});
    const auto either = [&](Value* neighbour, Value* other) {
      return out(Select, {are_neighbours, neighbour, other});
    };

    counts[clustered_] = either(pairs, one);
    Values indices =
        unravel(out, either(cluster, out(Min, {member(past), out(Sub, {line, one})})), counts);
    indices[clustered_] = either(out(Min, {member(indices[clustered_]), last}), last);
    walk(work, [&](Op& op) {
      if (op.kind == OpKind::Prefetch && kernel_.stages_of(op).multicast)
        op.operands.push_back(are_neighbours);
    });
    return indices;
  }

  // The grouped axes run fastest: down a group of rows, then across, then on to the next group.
  Values unravel(const Builder& builder, Value* number, Values counts) const {
    constexpr ScalarType kUnsigned = ScalarType::U32;  // It divides faster.
    const auto op = [&](ScalarOp kind, Value* a, Value* b) { return builder(kind, {a, b}); };
    for (Value*& count : counts) count = builder.convert(count, kUnsigned);
    number = builder.convert(number, kUnsigned);
    const auto take = [&](Value* count) {
      Value* digit = op(Rem, number, count);
      number = op(Div, number, count);
      return digit;
    };
    Values indices(rank_);
    if (rows_ >= 0) {
      Value* place = take(op(Mul, counts[rows_], counts[columns_]));
      Value* group = builder.integer(
          kUnsigned, heuristics_.rows_of_block_group / (clustered_ == rows_ ? 2 : 1));
      Value* first = op(Mul, op(Div, op(Div, place, counts[columns_]), group), group);
      Value* height = op(Min, group, op(Sub, counts[rows_], first));
      Value* within = op(Sub, place, op(Mul, first, counts[columns_]));
      indices[rows_] = op(Add, first, op(Rem, within, height));
      indices[columns_] = op(Div, within, height);
    }
    for (int axis = rank_ - 1; axis >= 0; --axis) {
      if (indices[axis] == nullptr) indices[axis] = take(counts[axis]);
    }
    for (Value*& index : indices) index = builder.convert(index, kernel_.index_type);
    return indices;
  }

  ScheduledKernel& kernel_;
  const Target& target_;
  const Heuristics& heuristics_;
  int rank_;
  std::vector<PrefetchedOperand> operands_;
  AxisSet uneven_;                      // The loops' bounds depend on these.
  bool lengths_are_arithmetic_ = true;  // And on nothing that is loaded.
  bool has_triangle_ = false;    // One bound of a loop moves along an axis, and the other stays.
  bool same_prefetches_ = true;  // No branch around a prefetch depends on the block.
  AxisSet lengthening_;     // A loop's end rises along these, so later blocks are likely longer.
  bool idempotent_ = true;  // Running a block twice changes nothing.
  int rows_ = -1;
  int columns_ = -1;
  int clustered_ = -1;  // The axis along which two blocks form a cluster.
};

}  // namespace

void schedule_tiles(ScheduledKernel& kernel, const PassContext& context) {
  if (!contains(kernel.body, OpKind::Prefetch) || kernel.cluster > 1) return;
  TileScheduler(kernel, context.target).run();
  remove_dead_code(kernel, context);
}

}  // namespace tile
