// A large tile need never exist whole if it only flows from loads, through elementwise ops, to
// "sinks": stores and reductions. Each sink can then take it a part at a time.
//
//   let v = load(x);              for each part: m = max(m, load(x[part]))
//   store(y, v - max(v));         for each part: store(y[part], load(x[part]) - m)
//
// Loops, as here, read x again for each sink. A cluster gives each of its blocks one part to keep
// in registers, and reads x once. Both are tried on a copy of the kernel, and count as having
// worked if no large tile is left in it.
#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "compiler/analysis/aliasing.h"
#include "compiler/analysis/combiners.h"
#include "compiler/diagnostics/diagnostic.h"
#include "compiler/schedule/passes.h"
#include "compiler/schedule/tiles/tile_limits.h"
#include "compiler/transform/loop_rows.h"
#include "compiler/transform/row_chunk.h"
#include "compiler/transform/tile_parts.h"

namespace tile {
namespace {

using namespace ir;

constexpr int64_t kItemsInRegisters = 128;
// On a CPU, a few such tiles fit the second level of cache, and a few such parts the first.
constexpr int64_t kLargestCachedTile = 64 * 1024;
constexpr int64_t kCachedPart = 2048;
// Parts keep their tile's alignment.
constexpr int64_t kPartMultiple = 16;
// Each sink repeats all the ops before it, so a long chain of them grows with its square. Loops are
// given up past this many times the kernel's values.
constexpr size_t kGrowth = 20;
constexpr size_t kSpareValues = 10'000;

// The outermost axis that can be cut, so that parts stay contiguous and in order; -1 if none can.
int axis_to_cut(const Op& sink) {
  const Shape& shape = sink_shape(sink);
  // A few long rows are cut along their length, as their reductions are.
  if (sink.kind != OpKind::Reduce && shape.size() == 2 && shape[1] >= kPartMultiple * shape[0])
    return 1;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    const bool allowed =
        sink.kind != OpKind::Reduce || std::ranges::count(sink.get<Reduction>().axes, axis) > 0;
    if (allowed && shape[axis] > 1) return axis;
  }
  return -1;
}

class Splitter {
 protected:
  Splitter(ScheduledKernel& kernel, const Assumptions& assumptions, int64_t limit)
      : kernel_(kernel), aliasing_(kernel, assumptions), used_(count_uses(kernel)), limit_(limit) {}

  bool results_unused(const Op& op) const {
    return std::ranges::none_of(op.results, [&](Value* result) { return used_.contains(result); });
  }

  bool is_large_sink(const Op& op) const {
    const bool sink =
        op.kind == OpKind::Reduce || (is_access(op) && writes_memory(op) && results_unused(op));
    return sink && largest_size(op) > limit_ && axis_to_cut(op) >= 0;
  }

  ScheduledKernel& kernel_;
  Aliasing aliasing_;
  std::unordered_map<const Value*, int> used_;
  int64_t limit_;
};

class ClusterSplitter : Splitter {
 public:
  ClusterSplitter(ScheduledKernel& kernel, const PassContext& context, int blocks)
      : Splitter(kernel, context.assumptions, context.heuristics().largest_tile_without_cluster) {
    kernel.cluster = blocks;
  }

  void run() {
    if (!blocks_can_ignore_each_other()) return;
    Region& body = kernel_.body;
    auto op = std::next(std::ranges::find(body.ops, OpKind::Grid, &Op::kind));
    Builder top(kernel_, body, op);
    const int rank_axis = static_cast<int>(grid_of(kernel_).operands.size());
    rank_ = top.convert(top.tid(rank_axis), ScalarType::I32);
    while (op != body.ops.end()) {
      if (is_large_sink(*op)) {
        op = split(op);
      } else if (has_effects(*op)) {
        op = leave_to_first_block(op);
      } else {
        ++op;
      }
    }
  }

 private:
  // No access has to follow another, which could be another block's, and no effect gives a value.
  bool blocks_can_ignore_each_other() const {
    std::vector<int> written;
    bool can = true;
    walk(kernel_.body, [&](const Op& op) {
      can &= op.kind != OpKind::Clear && aliasing_.reads_only_constants(op);
      can &= !has_effects(op) || results_unused(op);
      can &= op.kind != OpKind::Atomic || op.get<Access>().order == MemoryOrder::Relaxed;
      if (!can || !writes_memory(op)) return;
      for (const int other : written) can &= !aliasing_.may_be_same(other, buffer_of(op));
      written.push_back(buffer_of(op));
    });
    return can;
  }

  Position split(Position sink) {
    const int axis = axis_to_cut(*sink);
    const int64_t whole = sink_shape(*sink)[axis];
    const int64_t length = round_up(ceil_div(whole, kernel_.cluster), kPartMultiple);
    if (length * (kernel_.cluster - 1) >= whole) {
      kernel_.cluster = 1;  // A block would get nothing.
      return kernel_.body.ops.end();
    }
    Builder at(kernel_, kernel_.body, sink);
    Value* offset = at(ScalarOp::Mul, {rank_, at.integer(ScalarType::I32, length)});
    const auto repeats = [](const Op& op, bool) { return op.kind != OpKind::Reduce; };
    const auto overhang =
        length * kernel_.cluster > whole ? TileParts::Overhang::End : TileParts::Overhang::None;
    TileParts& parts =
        parts_.try_emplace(whole, kernel_, offset, length, overhang, repeats).first->second;
    Op& part = parts.apply(*sink, axis, kernel_.body, sink);
    if (part.kind == OpKind::Reduce) edit_plan<ReductionPlan>(part).across_cluster = true;
    return replace_op(kernel_.body, sink, part.results);
  }

  Position leave_to_first_block(Position op) {
    const Builder at(kernel_, kernel_.body, op);
    const auto next = std::next(op);
    at.guard(at(ScalarOp::Eq, {rank_, at.integer(ScalarType::I32, 0)}), op);
    return next;
  }

  Value* rank_ = nullptr;
  std::map<int64_t, TileParts> parts_;
};

class LoopSplitter : Splitter {
 public:
  LoopSplitter(ScheduledKernel& kernel, const Assumptions& assumptions, int64_t limit, int64_t part)
      : Splitter(kernel, assumptions, limit),
        part_(part),
        most_values_(kSpareValues + kGrowth * kernel.values->size()) {
    number(kernel.body);
  }

  void run(Region& region) {
    for (auto op = region.ops.begin();
         op != region.ops.end() && kernel_.values->size() < most_values_;) {
      if (is_large_sink(*op) && !reduces_to_large(*op)) {
        op = split(region, op);
        continue;
      }
      if (is_loop(*op)) loops_.push_back(&*op);
      for (Region& inner : op->regions) run(inner);
      if (is_loop(*op)) loops_.pop_back();
      ++op;
    }
  }

 private:
  struct Interval {
    int first, last;
  };
  struct Write {
    int time, buffer;
  };

  static bool releases(const Op& op) {
    return op.kind == OpKind::Atomic && (op.get<Access>().order == MemoryOrder::Release ||
                                         op.get<Access>().order == MemoryOrder::AcqRel);
  }

  // Only the ops that the kernel started with have times.
  void number(const Region& region) {
    for (const Op& op : region.ops) {
      const int first = ++clock_;
      if (writes_memory(op)) writes_.push_back({first, buffer_of(op)});
      // After a release, another block may write any tensor.
      for (int i = 0; releases(op) && i < std::ssize(kernel_.buffers); ++i) {
        if (!kernel_.buffers[i].is_shared()) writes_.push_back({first, i});
      }
      for (const Region& inner : op.regions) number(inner);
      times_[&op] = {first, clock_};
    }
  }

  // Such a reduction is no sink: its users take its result a part at a time.
  bool reduces_to_large(const Op& op) const {
    return op.kind == OpKind::Reduce && element_count(op.result()->type.shape) > limit_;
  }

  // Whether a load would read the same at the sink, while that runs part by part.
  bool may_repeat(const Op& load, bool direct, const Op& sink) const {
    // Taken into a part's own loop from outside, a reduction would run again for every part.
    if (load.kind == OpKind::Reduce &&
        (!reduces_to_large(load) || times_.contains(&load) != times_.contains(&sink))) {
      return false;
    }
    if (aliasing_.reads_only_constants(load)) return true;
    if (load.kind != OpKind::Load) return false;
    if (!times_.contains(&sink)) {
      // The sink is itself a part. Loads that were cut with it have passed these tests already.
      return !times_.contains(&load) || std::ranges::none_of(writes_, [&](const Write& write) {
        return aliasing_.may_be_same(write.buffer, buffer_of(load));
      });
    }
    if (writes_memory(sink) && aliasing_.may_be_same(buffer_of(load), buffer_of(sink)) &&
        !(direct && aliasing_.same_elements(load, sink))) {
      return false;
    }

    const int from = times_.at(&load).first;
    int to = times_.at(&sink).first - 1;
    for (const Op* loop : loops_) {
      if (times_.at(loop).first > from) to = std::max(to, times_.at(loop).last);
    }
    return std::ranges::none_of(writes_, [&](const Write& write) {
      return write.time > from && write.time <= to &&
             aliasing_.may_be_same(write.buffer, buffer_of(load));
    });
  }

  // Gives the first of the new ops, which may be large sinks in their turn.
  Position split(Region& region, Position sink) {
    const int axis = axis_to_cut(*sink);
    const int64_t whole = sink_shape(*sink)[axis];
    const int64_t row = element_count(sink_shape(*sink)) / whole;
    const auto length = static_cast<int64_t>(
        std::bit_floor(static_cast<uint64_t>(std::max<int64_t>(part_ / row, 1))));
    const int64_t looped = whole / length * length;
    Builder at(kernel_, region, sink);
    Value* zero = at.integer(ScalarType::I32, 0);
    const auto first = std::prev(sink);
    Value* end = at.integer(ScalarType::I32, looped);
    const Values bounds{zero, end, at.integer(ScalarType::I32, length)};
    Values results = add_loop(region, sink, bounds, axis, length);
    if (looped < whole) {
      const Op& tail = apply(*sink, axis, end, whole - looped, region, sink);
      if (sink->kind == OpKind::Reduce) results = combine(*sink, results, tail.results, at);
    }
    times_.erase(&*sink);
    replace_op(region, sink, results);
    return first;
  }

  Op& apply(const Op& sink, int axis, Value* offset, int64_t length, Region& region,
            Position position) {
    const auto repeats = [&](const Op& op, bool direct) { return may_repeat(op, direct, sink); };
    return TileParts(kernel_, offset, length, TileParts::Overhang::None, repeats)
        .apply(sink, axis, region, position);
  }

  // Over all the parts of full length. For a reduction, gives their result.
  Values add_loop(Region& region, Position sink, Values operands, int axis, int64_t length) {
    Builder at(kernel_, region, sink);
    Region body;
    body.arguments = {kernel_.new_value({ScalarType::I32})};
    Builder inside(kernel_, body, sink->span);
    body.yields = {inside.boolean(true)};
    Op& part = apply(*sink, axis, body.arguments[0], length, body, body.ops.end());
    // With an identity, parts combine element by element, and threads meet once, after the loop.
    const bool is_reduce = sink->kind == OpKind::Reduce;
    const auto identity =
        is_reduce && largest_size(part) <= limit_ ? identity_of(*sink) : std::nullopt;
    const Values next = identity    ? Values{counted_elements(inside, part, *identity)}
                        : is_reduce ? part.results
                                    : Values{};
    std::vector<Type> types;
    for (const Value* value : next) {
      Value* start = at.constant(identity.value_or(Scalar{value->type.element, 0}));
      operands.push_back(value->type.is_tile() ? at.value(OpKind::Splat, {start}, value->type)
                                               : start);
      body.arguments.push_back(kernel_.new_value(value->type));
      types.push_back(value->type);
    }
    if (is_reduce) {
      const Values combined =
          combine(*sink, {body.arguments.begin() + 1, body.arguments.end()}, next, inside);
      Value* is_first = inside(ScalarOp::Eq, {body.arguments[0], operands[0]});
      for (size_t i = 0; i < next.size(); ++i) {
        body.yields.push_back(
            identity ? combined[i] : inside(ScalarOp::Select, {is_first, next[i], combined[i]}));
      }
    }
    Op& loop = at.add(OpKind::For, operands, types);
    loop.regions.push_back(std::move(body));
    if (!identity) return loop.results;
    ValueMap map{{sink->operands[0], loop.result()}};
    Op& across_threads = clone(kernel_, *sink, region, sink, map);
    across_threads.operands.resize(1);
    std::get<Reduction>(across_threads.attribute).ranged_axis = -1;
    return across_threads.results;
  }

  int64_t part_;
  size_t most_values_;
  int clock_ = 0;
  std::unordered_map<const Op*, Interval> times_;
  std::vector<Write> writes_;
  std::vector<const Op*> loops_;  // Around the op being visited.
};

int64_t largest(const Kernel& kernel) {
  const Op* op = largest_tile(kernel);
  return op != nullptr ? largest_size(*op) : 0;
}

bool try_split(ScheduledKernel& kernel, const PassContext& context, int64_t limit,
               const std::function<bool(ScheduledKernel&)>& split) {
  ScheduledKernel copy = clone(kernel);
  if (!split(copy)) return false;
  remove_dead_code(copy, context);
  if (largest(copy) > limit) return false;
  kernel = std::move(copy);
  return true;
}

bool try_loops(ScheduledKernel& kernel, const PassContext& context, int64_t limit, int64_t part) {
  return largest(kernel) <= limit || try_split(kernel, context, limit, [&](ScheduledKernel& copy) {
           LoopSplitter(copy, context.assumptions, limit, part).run(copy.body);
           return true;
         });
}

// Loops then read it only once too, and need not send each block's many results to all the others.
bool only_reduces_columns(const Kernel& kernel, int64_t limit) {
  std::vector<const Op*> sinks;
  walk(kernel.body, [&](const Op& op) {
    if ((op.kind == OpKind::Reduce || has_effects(op)) && largest_size(op) > limit)
      sinks.push_back(&op);
  });
  return sinks.size() == 1 && sinks[0]->kind == OpKind::Reduce &&
         element_count(sinks[0]->result()->type.shape) >= kPartMultiple;
}

bool try_cluster(ScheduledKernel& kernel, const PassContext& context) {
  const Heuristics& heuristics = context.heuristics();
  if (only_reduces_columns(kernel, heuristics.largest_tile_in_one_block)) return false;
  const int64_t elements = largest(kernel);
  const auto blocks_for = [&](int64_t part) {
    return std::bit_ceil(static_cast<uint64_t>(ceil_div(elements, part)));
  };
  // More than 8 blocks are harder to place together, so their parts grow first.
  const uint64_t wanted = std::max(std::min<uint64_t>(blocks_for(heuristics.cluster_part), 8),
                                   blocks_for(heuristics.largest_tile_without_cluster));
  const int blocks = std::min(static_cast<int>(wanted), context.target.max_cluster());
  if (blocks == 1 || elements <= heuristics.largest_tile_without_cluster) return false;
  Remark remark{largest_tile(kernel)->span, FastPath::ClusterSplit, {}, -1, {blocks}};
  const auto split = [&](ScheduledKernel& copy) {
    ClusterSplitter(copy, context, blocks).run();
    return copy.cluster > 1;
  };
  if (kernel.threads != 0) {
    remark.missed = {Obstacle::StatedThreads};
  } else if (!try_split(kernel, context,
                        std::min(elements - 1, heuristics.largest_tile_in_one_block), split)) {
    remark.missed = {Obstacle::TileIsNeededWhole};
  }
  // Products fix the threads themselves, and have remarks of their own.
  if (!contains(kernel.body, OpKind::Mma)) kernel.remarks.push_back(remark);
  return !remark.missed;
}

// A scan needs all that came before, so its row is taken in order, as a run-time one is.
bool try_long_scan(ScheduledKernel& kernel, const PassContext& context) {
  const int64_t limit = context.heuristics().largest_tile_in_one_block;
  int64_t length = 0;
  walk(kernel.body, [&](const Op& op) {
    if (op.kind == OpKind::Scan) length = std::max(length, op.result()->type.shape[axis_of(op)]);
  });
  return length > limit && try_split(kernel, context, limit, [&](ScheduledKernel& copy) {
           const Aliasing aliasing(kernel, context.assumptions);
           return loop_long_rows(copy, length,
                                 [&](int a, int b) { return !aliasing.may_be_same(a, b); });
         });
}

void check_size(const Kernel& kernel) {
  if (largest(kernel) <= kMaxSplitTile) return;
  throw CompileError(
      "tile-too-large", largest_tile(kernel)->span,
      fmt::format("this tile has {} elements; the limit is {}", largest(kernel), kMaxSplitTile))
      .note("take the data a window at a time, in a loop or in more blocks");
}

void split_for_block(ScheduledKernel& kernel, const PassContext& context) {
  const Heuristics& heuristics = context.heuristics();
  const int64_t threads = kernel.threads > 0 ? kernel.threads : kMaxThreads;
  const int64_t limit = std::min(heuristics.largest_tile_in_one_block, threads * kItemsInRegisters);
  try_loops(kernel, context, limit, std::min(heuristics.loop_part, limit / 4));
}

}  // namespace

void split_large_tiles(ScheduledKernel& kernel, const PassContext& context) {
  check_size(kernel);
  if (!try_long_scan(kernel, context) && !try_cluster(kernel, context))
    split_for_block(kernel, context);
}

void split_for_fibers(ScheduledKernel& kernel, const PassContext& context) {
  check_size(kernel);
  try_long_scan(kernel, context);
  split_for_block(kernel, context);
}

void split_for_cache(ScheduledKernel& kernel, const PassContext& context) {
  check_size(kernel);
  try_long_scan(kernel, context);
  if (try_loops(kernel, context, kLargestCachedTile, kCachedPart) ||
      try_loops(kernel, context, kMaxWholeTile, kCachedPart))
    return;
  throw CompileError("tile-too-large", largest_tile(kernel)->span,
                     fmt::format("this tile has {} elements, but a block holds at most {}",
                                 largest(kernel), kMaxWholeTile))
      .note(
          "a larger tile works when it only goes from loads, through elementwise math, to "
          "reductions and stores");
}

}  // namespace tile
