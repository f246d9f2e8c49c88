// Block (i, j) of a matrix product fetches a row of tiles by i and a column of them by j. Three
// things follow from which of the grid's axes each fetch depends on:
//
// - Blocks that run together should cover a square of the grid, not a row: L2 then holds all that
//   they fetch.
// - Blocks (i, j) and (i + 1, j) fetch the same column. In a cluster each fetches half for both.
// - A block that stays on its multiprocessor fetches for its next tile while it stores this one.
#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "compiler/ir/query.h"
#include "compiler/passes/matrix/fragments.h"
#include "compiler/passes/matrix/matrix_passes.h"
#include "compiler/passes/matrix/staging.h"

namespace tile {
namespace {

using namespace ir;
using enum ScalarOp;

constexpr int kRowsOfGroup = 16;
// Sharing less than this in each iteration does not pay for tying two blocks together.
constexpr int64_t kLeastToShare = 16 << 10;

using AxisSet = std::set<int>;

struct Stream {
  int buffer;
  AxisSet axes;
};

template <class Root>
AxisSet axes_behind(const Kernel& kernel, const Root& root) {
  Liveness needed(kernel.body);
  needed.keep(root);
  AxisSet axes;
  walk(kernel.body, [&](const Op& op) {
    if (op.kind == OpKind::Tid && needed.is_live(op)) axes.insert(op.get<int>());
  });
  return axes;
}

class Mapper {
 public:
  explicit Mapper(Kernel& kernel) : kernel_(kernel), rank_(std::ssize(grid_of(kernel).operands)) {
    collect(kernel.body, false);
  }

  void run(const Target& target) {
    find_square();
    // A block of one warpgroup leaves room for others, which overlap with it by themselves.
    kernel_.persistent = has_feed(kernel_, Feed::Bulk) && even_ &&
                         (kernel_.threads > kWarpgroupSize || kernel_.hints.cluster == 2);
    const bool can_pair = target.arch->has_multicast() && target.max_cluster() >= 2;
    if (kernel_.persistent && repeatable_ && kernel_.hints.cluster != 1 && can_pair) find_pairs();
    if (kernel_.persistent || rows_ >= 0 || !lengthening_.empty()) rewrite();
  }

 private:
  void collect(const Region& region, bool in_loop) {
    for (const Op& op : region.ops) {
      if (op.kind == OpKind::Fetch && in_loop)
        streams_.push_back({op.get<int>(), axes_behind(kernel_, op)});
      // Only the hardware can share out blocks that differ in length.
      if (is_loop(op) && contains(op.regions[0], OpKind::Matmul)) {
        even_ &= axes_behind(kernel_, op).empty();
        if (op.kind == OpKind::For) lengthening_.merge(axes_behind(kernel_, op.operands[1]));
      }
      if (op.kind == OpKind::Load && !kernel_.buffers[op.get<Access>().buffer].is_shared())
        repeatable_ &= op.get<Access>().plan.invariant;
      for (const Region& inner : op.regions) collect(inner, in_loop || is_loop(op));
    }
  }

  bool some_stream_follows(int axis, int but_not) const {
    return std::ranges::any_of(streams_, [&](const Stream& stream) {
      return stream.axes.contains(axis) && !stream.axes.contains(but_not);
    });
  }

  void find_square() {
    for (int columns = 0; columns < rank_; ++columns) {
      for (int rows = 0; rows < columns; ++rows) {
        if (!some_stream_follows(rows, columns) || !some_stream_follows(columns, rows)) continue;
        rows_ = rows;
        columns_ = columns;
      }
    }
  }

  Staging* shareable(const Stream& stream, int axis) {
    Staging& staging = *kernel_.buffers[stream.buffer].staging;
    const bool halves =
        staging.tile.panels() * (staging.tile.rows / SharedTile::kRowsOfPattern) % 2 == 0;
    return staging.feed == Feed::Bulk && halves && !stream.axes.contains(axis) ? &staging : nullptr;
  }

  void find_pairs() {
    int64_t most = kernel_.hints.cluster == 2 ? 1 : kLeastToShare;
    for (int axis = 0; axis < rank_; ++axis) {
      int64_t bytes = 0;
      for (const Stream& stream : streams_) {
        if (const Staging* staging = shareable(stream, axis)) bytes += staging->tile.bytes();
      }
      if (bytes < most || constant_int(grid_of(kernel_).operands[axis]) == 1) continue;
      most = bytes;
      paired_ = axis;
    }
    if (paired_ < 0) return;
    kernel_.cluster = 2;
    for (const Stream& stream : streams_) {
      if (Staging* staging = shareable(stream, paired_)) staging->multicast = true;
    }
  }

  void rewrite() {
    const ScalarType type = kernel_.index_type;
    const auto grid = std::ranges::find(kernel_.body.ops, OpKind::Grid, &Op::kind);
    std::list<Op> work;
    work.splice(work.end(), kernel_.body.ops, std::next(grid), kernel_.body.ops.end());

    Builder before(kernel_, kernel_.body, grid);
    const Values extents = grid->operands;
    Value* blocks = product(before, extents);
    if (kernel_.persistent) {
      Value* processors = before.value(OpKind::Processors, {}, {ScalarType::I32});
      Value* room = before.compute(Div, {processors, before.integer(type, kernel_.cluster)});
      blocks = before.compute(Min, {blocks, before.compute(Max, {room, before.integer(type, 1)})});
    }
    grid->operands = {blocks};
    kernel_.fastest_axis = -1;

    Builder out(kernel_, kernel_.body, grid->span);
    Value* number = out.value(OpKind::Tid, {}, {type}, 0);
    Values counts = extents;
    if (paired_ >= 0) {
      Value* half = out.compute(Div, {extents[paired_], out.integer(type, 2)});
      counts[paired_] = out.compute(Sub, {extents[paired_], half});
    }
    if (kernel_.persistent) {
      Op& loop = out.add(OpKind::For, {number, product(out, counts), blocks}, {});
      Region& body = loop.regions.emplace_back();
      number = body.arguments.emplace_back(kernel_.new_value({type}));
      out = Builder(kernel_, body, grid->span);
      body.yields = {out.boolean(true)};
    }
    Values indices = unravel(out, number, counts);
    if (paired_ >= 0) indices[paired_] = member_of_pair(out, indices[paired_], extents[paired_]);

    for (const int axis : lengthening_) {
      Value* last = out.compute(Sub, {extents[axis], out.integer(type, 1)});
      indices[axis] = out.compute(Sub, {last, indices[axis]});
    }

    ValueMap map;
    Region user{.ops = std::move(work)};
    walk(user, [&](Op& op) {
      if (op.kind == OpKind::Tid) map[op.result()] = indices[op.get<int>()];
    });
    replace_uses(user, map);
    out.splice(user.ops);
    explain(grid->span);
  }

  static Value* product(Builder& builder, const Values& factors) {
    Value* result = factors[0];
    for (Value* factor : std::span(factors).subspan(1))
      result = builder.compute(Mul, {result, factor});
    return result;
  }

  // An odd block out has a partner that does the same work, and stores the same values.
  Value* member_of_pair(Builder& builder, Value* pair, Value* extent) const {
    const ScalarType type = kernel_.index_type;
    Value* first = builder.compute(Add, {pair, pair});
    Value* index = builder.compute(Add, {first, builder.value(OpKind::Tid, {}, {type}, 1)});
    return builder.compute(Min, {index, builder.compute(Sub, {extent, builder.integer(type, 1)})});
  }

  // The square's axes run fastest: down a group of rows, then across, then on to the next group.
  Values unravel(Builder& builder, Value* number, Values counts) const {
    constexpr ScalarType kUnsigned = ScalarType::U32;  // It divides faster.
    const auto op = [&](ScalarOp kind, Value* a, Value* b) {
      return builder.compute(kind, {a, b});
    };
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
      Value* group = builder.integer(kUnsigned, kRowsOfGroup / (paired_ == rows_ ? 2 : 1));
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

  void explain(Span span) {
    const auto say = [&](std::string text) { kernel_.remarks.emplace_back(span, std::move(text)); };
    if (kernel_.persistent) say("one block stays on each multiprocessor, and takes many of these");
    if (rows_ >= 0)
      say(fmt::format("blocks run in groups of {} along axis {}, for L2", kRowsOfGroup, rows_));
    for (const int axis : lengthening_)
      say(fmt::format("blocks start from the end of axis {}, to finish with short ones", axis));
    if (paired_ >= 0)
      say(fmt::format("neighbours along axis {} form a cluster, and share their loads", paired_));
  }

  Kernel& kernel_;
  int rank_;
  std::vector<Stream> streams_;
  bool even_ = true;
  AxisSet lengthening_;     // A loop's end depends on these, so later blocks are likely longer.
  bool repeatable_ = true;  // Running a block twice changes nothing.
  int rows_ = -1;
  int columns_ = -1;
  int paired_ = -1;
};

}  // namespace

void map_blocks(Kernel& kernel, const PassContext& context) {
  if (!contains(kernel.body, OpKind::Fetch) || kernel.cluster > 1) return;
  // Reports are ordered by block, and blocks with atomics may wait for each other.
  for (const OpKind kind : {OpKind::Print, OpKind::Assert, OpKind::Atomic}) {
    if (contains(kernel.body, kind)) return;
  }
  Mapper(kernel).run(context.target);
  remove_dead_code(kernel, context);
}

}  // namespace tile
