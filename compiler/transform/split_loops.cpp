#include "compiler/transform/split_loops.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include <numeric>
#include <set>
#include "compiler/analysis/accumulation.h"
#include "compiler/analysis/aliasing.h"
#include "compiler/analysis/backward_slice.h"
#include "compiler/analysis/footprints.h"
#include "compiler/analysis/host_values.h"
#include "compiler/analysis/uniformity.h"
#include "compiler/transform/dead_code.h"
#include "compiler/transform/regrid.h"
#include "compiler/transform/tile_parts.h"

namespace tile {
namespace {

using namespace ir;
using enum ScalarOp;

constexpr size_t kMostSummingLaunches = 3;
constexpr int kMostAxesOfPartial = 3;
constexpr int kPartsAtOnce = 4;  // Their loads are under way together.
constexpr int64_t kElementsToFinish = 1024;

bool host_can_count(const Op& op) {
  return op.kind == OpKind::For && runs_to_its_end(op) && host_can_compute(ForOp(op).stop());
}

LoopNest nest_from(const Op& outermost) {
  for (LoopNest nest{&outermost};;) {
    const ForOp outer(*nest.back());
    const auto inner = std::ranges::find_if(outer.body().ops, is_loop);
    if (inner == outer.body().ops.end() || !host_can_count(*inner) ||
        std::ranges::count_if(outer.body().ops,
                              [](const Op& op) { return is_loop(op) || has_effects(op); }) > 1 ||
        !std::ranges::is_permutation(ForOp(*inner).initial(), outer.carried()) ||
        !std::ranges::is_permutation(inner->results, outer.next()))
      return nest;
    nest.push_back(&*inner);
  }
}

// Earlier launches repeat all that it needs.
bool only_sums(const Kernel& kernel, const Op& loop, const Aliasing& aliasing) {
  const auto can_wait_in_memory = [](const Value* sum) {
    return sum->type.rank() <= kMostAxesOfPartial && byte_size(sum->type.element) >= 4;
  };
  if (loop.results.empty() || !std::ranges::all_of(loop.results, can_wait_in_memory)) return false;
  BackwardSlice slice(kernel.body);
  for (const Value* sum : loop.results) slice.add(sum);
  const auto is_pure = [&](const Op* op) {
    return !has_effects(*op) && aliasing.reads_only_constants(*op);
  };
  return std::ranges::all_of(slice.ops(), is_pure) && accumulations_of(kernel, loop);
}

bool reads_only_constants(const Kernel& kernel, const Aliasing& aliasing) {
  return std::ranges::all_of(kernel.body.ops,
                             [&](const Op& op) { return aliasing.reads_only_constants(op); });
}

// Nothing else in the kernel touches what it stores, or gives a value by an effect.
bool only_stores(const Kernel& kernel, const Op& loop, const Aliasing& aliasing) {
  if (!loop.results.empty() || !reads_only_constants(kernel, aliasing) ||
      contains(kernel.body, OpKind::Atomic) || contains(kernel.body, OpKind::Loop) ||
      std::ranges::any_of(kernel.body.ops,
                          [](const Op& op) { return has_effects(op) && !op.results.empty(); }))
    return false;
  const Footprints footprints(kernel);
  bool are_separate = true;
  walk(ForOp(loop).body(), [&](const Op& op) {
    if (op.kind == OpKind::Store)
      are_separate &= footprints.touch_once(accesses_to(kernel, buffer_of(op)));
  });
  return are_separate;
}

bool may_be_negative_zero(const Value* value) {
  if (is_defined_by(value, OpKind::Splat)) value = source_of(*value->definition);
  const std::optional<Scalar> known = constant_of(value);
  return !known || known->bits == neutral_of(Add, known->type).bits;
}

// Writes one launch, in a copy of the kernel.
class LaunchWriter {
 public:
  explicit LaunchWriter(const Kernel& original)
      : kernel_(clone(original)), out_(kernel_, kernel_.body) {
    for (const LoopNest& nest : splittable_nests(kernel_)) {
      nests_.push_back(nest);
      if (!nest[0]->results.empty()) kinds_[nest[0]] = *accumulations_of(kernel_, *nest[0]);
    }
    Region top;
    out_ = Builder(kernel_, top, kernel_.span);
    parts_ = add_size("parts.split");
    blocks_ = add_size("blocks.split");
    for (const LoopNest& nest : nests_) {
      for (const Value* sum : nest[0]->results) add_partial(sum);
    }
    kernel_.body.ops.splice(kernel_.body.ops.begin(), top.ops);
    grid_ = std::ranges::find(kernel_.body.ops, OpKind::Grid, &Op::kind);
    out_ = Builder::after(kernel_, kernel_.body, grid_);
    block_ = out_.tid(0);
    for (int axis = 1; axis < std::ssize(grid_->operands); ++axis)
      block_ = out_(Add, {out_(Mul, {block_, grid_->operands[axis]}), out_.tid(axis)});
  }

  // The launch that gives the partial results of one of the loops that sum.
  Kernel summing(size_t index) {
    std::erase_if(nests_, [](const LoopNest& nest) { return nest[0]->results.empty(); });
    const Position loop = position_of(nests_[index]);
    Value* part = add_grid_axis(parts_, true);
    take_share(nests_[index], part);
    const Builder before(kernel_, kernel_.body, loop);
    const Builder after = Builder::after(kernel_, kernel_.body, loop);
    std::set<const Op*> stores;
    for (size_t i = 0; i < loop->results.size(); ++i) {
      Value* sum = loop->results[i];
      const ScalarOp kind = kinds_.at(&*loop)[i];
      // A product that starts from +0 needs no accumulator, and no sum changes by it but -0.
      const bool starts_from_zero = kind == Add && !may_be_negative_zero(ForOp(*loop).initial()[i]);
      Value* start = before.constant(starts_from_zero ? Scalar{sum->type.element, 0}
                                                      : neutral_of(kind, sum->type.element));
      ForOp(*loop).initial()[i] =
          sum->type.is_tile() ? before.value(OpKind::Splat, {start}, sum->type) : start;
      stores.insert(&access(after, OpKind::Store, sum, part, sum));
      kernel_.parameters[kernel_.buffers[partials_.at(sum)].parameter].permission = Permission::Out;
    }
    for (size_t earlier = 0; earlier < index; ++earlier) read_instead(position_of(nests_[earlier]));
    keep_only(kernel_, [&](const Op& op) { return is_declaration(op) || stores.contains(&op); });
    return finish();
  }

  Kernel last() {
    std::vector<LoopNest> storing;
    for (const LoopNest& nest : nests_) {
      if (nest[0]->results.empty()) {
        storing.push_back(nest);
      } else {
        read_instead(position_of(nest));
      }
    }
    if (storing.empty()) {
      cut_into_rows();
    } else {
      share_out(storing);
    }
    return finish();
  }

 private:
  Position position_of(const LoopNest& nest) {
    return std::ranges::find_if(kernel_.body.ops, [&](const Op& op) { return &op == nest[0]; });
  }

  Value* add_size(const std::string& name) {
    kernel_.sizes.push_back(name);
    return out_.value(OpKind::Size, {}, {kernel_.index_type},
                      static_cast<int>(kernel_.sizes.size()) - 1);
  }

  void add_partial(const Value* sum) {
    const int sizes = static_cast<int>(kernel_.sizes.size());
    const int buffer = partials_[sum] = static_cast<int>(kernel_.buffers.size());
    Parameter parameter{
        fmt::format("partial{}", partials_.size()),
        sum->type.element,
        true,
        Permission::Read,
        {{kernel_.sizes[sizes - 2], sizes - 2}, {kernel_.sizes[sizes - 1], sizes - 1}}};
    Values extents{parts_, blocks_};
    for (const int64_t length : sum->type.shape) {
      parameter.shape.push_back({std::to_string(length)});
      extents.push_back(out_.integer(kernel_.index_type, length));
    }
    kernel_.buffers.push_back({parameter.name,
                               parameter.type,
                               static_cast<int>(kernel_.parameters.size()),
                               {},
                               kernel_.span});
    kernel_.parameters.push_back(parameter);
    out_.add(OpKind::Extents, extents, {}, buffer);
  }

  // Gives its index.
  Value* add_grid_axis(Value* extent, bool is_first) {
    Values& extents = grid_->operands;
    extents.insert(is_first ? extents.begin() : extents.end(), extent);
    walk(kernel_.body, [&](Op& op) {
      if (op.kind == OpKind::Tid && is_first) op.attribute = axis_of(op) + 1;
    });
    return Builder::after(kernel_, kernel_.body, grid_)
        .tid(is_first ? 0 : static_cast<int>(extents.size()) - 1);
  }

  Op& access(const Builder& out, OpKind kind, const Value* sum, Value* part, Value* data) const {
    Access access{partials_.at(sum)};
    Values operands;
    const auto add_axis = [&](int tile_axis, Value* position, Value* extent) {
      const Axes which{access.buffer, static_cast<int>(access.axes.size())};
      operands = joined(
          operands, {position, extent, out.value(OpKind::Stride, {}, {ScalarType::I64}, which)});
      access.axes.push_back({tile_axis});
    };
    add_axis(-1, part, parts_);
    add_axis(-1, block_, blocks_);
    for (int axis = 0; axis < sum->type.rank(); ++axis)
      add_axis(axis, out.number_like(part, 0),
               out.integer(kernel_.index_type, sum->type.shape[axis]));
    return out.add(kind, joined(operands, {data}),
                   std::vector(kind == OpKind::Load ? 1 : 0, sum->type), access);
  }

  // The nest's iterations are numbered as an odometer's, and a part takes a run of them.
  void take_share(const LoopNest& nest, Value* part) {
    Builder out(kernel_, kernel_.body, position_of(nest));
    const ScalarType type =
        nest.size() > 1 ? ScalarType::I64 : ForOp(*nest[0]).stop()->type.element;
    Value* zero = out.integer(type, 0);
    ValueMap copies;
    Values spans(nest.size() + 1, out.integer(type, 1));  // The iterations from each depth on.
    for (size_t depth = nest.size(); depth-- > 0;) {
      Value* count = out.convert(copy_for_host(out, ForOp(*nest[depth]).stop(), copies), type);
      spans[depth] = out(Mul, {out(Max, {count, zero}), spans[depth + 1]});
    }
    Value* parts = out.convert(parts_, type);
    part = out.convert(part, type);
    Value* share = out(Div, {spans[0], parts});
    Value* longer = out(Rem, {spans[0], parts});  // So many parts have one more.
    Value* first = out(Add, {out(Mul, {part, share}), out(Min, {part, longer})});
    Value* end = out(Add, {out(Add, {first, share}), out.convert(out(Lt, {part, longer}), type)});
    Op* loop = &*position_of(nest);
    for (size_t depth = 0;; ++depth) {
      const ForOp view(*loop);
      Value* each = spans[depth + 1];
      Value* rounded_up = out(Add, {end, out(Sub, {each, out.integer(type, 1)})});
      view.start() = out.convert(out(Div, {first, each}), view.index()->type.element);
      view.stop() = out.convert(out(Div, {rounded_up, each}), view.index()->type.element);
      if (depth + 1 == nest.size()) return;
      const auto inner = std::ranges::find_if(view.body().ops, is_loop);
      out = Builder(kernel_, view.body(), inner);
      Value* before = out(Mul, {out.convert(view.index(), type), each});
      first = out(Max, {out(Sub, {first, before}), zero});
      end = out(Min, {out(Sub, {end, before}), each});
      loop = &*inner;
    }
  }

  // For now each sum is one load, of which TileParts can take a part. `finish` makes it all parts'.
  void read_instead(Position loop) {
    const Builder out(kernel_, kernel_.body, loop);
    Values sums;
    for (size_t i = 0; i < loop->results.size(); ++i) {
      const Value* sum = loop->results[i];
      const ScalarOp kind = combiners_[partials_.at(sum)] = kinds_.at(&*loop)[i];
      Value* neutral = out.constant(neutral_of(kind, sum->type.element));
      Value* parts = access(out, OpKind::Load, sum, out.number_like(parts_, 0), neutral).result();
      sums.push_back(out(kind, {ForOp(*loop).initial()[i], parts}));
    }
    replace_op(kernel_.body, loop, sums);
  }

  void combine_parts(Position load) {
    Builder out(kernel_, kernel_.body, load);
    const Type type = load->result()->type;
    Value* neutral = AccessOp(*load).fill();
    const Values bounds{out.number_like(parts_, 0), parts_, out.number_like(parts_, kPartsAtOnce)};
    const Op& loop =
        out.loop(bounds, {type.is_tile() ? out.value(OpKind::Splat, {neutral}, type) : neutral},
                 [&](const Values& state) {
                   Values parts;
                   for (int i = 0; i < kPartsAtOnce; ++i) {
                     Value* part = out(Add, {state[0], out.number_like(parts_, i)});
                     ValueMap map;
                     Op& copy = out.copy(*load, map);
                     AccessOp(copy).position(0) = part;
                     parts.push_back(copy.result());
                   }
                   Value* sum = state[1];
                   for (Value* part : parts)
                     sum = out(combiners_.at(buffer_of(*load)), {sum, part});
                   return Values{sum};
                 });
    replace_op(kernel_.body, load, loop.results);
  }

  void share_out(const std::vector<LoopNest>& nests) {
    Value* part = add_grid_axis(parts_, true);
    for (const LoopNest& nest : nests) take_share(nest, part);
    for (auto next = kernel_.body.ops.begin(); next != kernel_.body.ops.end();) {
      const Position op = next++;
      if (!has_effects(*op) || is_declaration(*op) ||
          std::ranges::any_of(nests, [&](const LoopNest& nest) { return nest[0] == &*op; }))
        continue;
      const Builder out(kernel_, kernel_.body, op);
      out.guard(out(Eq, {part, out.number_like(part, 0)}), op);
    }
  }

  // The stores of an epilogue that needs nothing else: no loop, product or other effect.
  std::vector<Position> final_stores() {
    std::vector<Position> stores;
    for (auto op = kernel_.body.ops.begin(); op != kernel_.body.ops.end(); ++op) {
      if (is_loop(*op) || op->kind == OpKind::Matmul) return {};
      if (!has_effects(*op) || is_declaration(*op)) continue;
      if (op->kind != OpKind::Store || !involves_tiles(*op) ||
          accesses_to(kernel_, buffer_of(*op)).size() > 1 ||
          (!stores.empty() && sink_shape(*op)[0] != sink_shape(*stores[0])[0]))
        return {};
      stores.push_back(op);
    }
    return stores;
  }

  // There are as few blocks as before, and each would read all parts of its tile alone.
  void cut_into_rows() {
    remove_dead_code(kernel_);
    const std::vector<Position> stores = final_stores();
    if (stores.empty() || kernel_.threads != 0 ||
        !reads_only_constants(kernel_, {kernel_, {.disjoint = true}}))
      return;
    const Shape shape = sink_shape(*stores[0]);
    const int64_t wanted =
        std::max<int64_t>(kElementsToFinish * shape[0] / element_count(shape), 1);
    const int64_t rows = std::gcd(shape[0], static_cast<int64_t>(std::bit_floor<uint64_t>(wanted)));
    if (rows == shape[0]) return;
    Value* index = add_grid_axis(
        Builder(kernel_, kernel_.body, grid_).integer(kernel_.index_type, shape[0] / rows), false);
    const Builder out(kernel_, kernel_.body, stores[0]);
    Value* offset =
        out(Mul, {out.convert(index, ScalarType::I32), out.integer(ScalarType::I32, rows)});
    TileParts parts(kernel_, offset, rows, TileParts::Overhang::None,
                    [](const Op&, bool) { return true; });
    for (const Position store : stores) {
      parts.apply(*store, 0, kernel_.body, store);
      kernel_.body.ops.erase(store);
    }
  }

  Kernel finish() {
    remove_dead_code(kernel_);
    for (auto next = kernel_.body.ops.begin(); next != kernel_.body.ops.end();) {
      const Position op = next++;
      if (op->kind == OpKind::Load && combiners_.contains(buffer_of(*op))) combine_parts(op);
    }
    analyze_uniformity(kernel_);
    return std::move(kernel_);
  }

  Kernel kernel_;
  Builder out_;
  std::vector<LoopNest> nests_;
  std::map<const Op*, std::vector<ScalarOp>> kinds_;  // By loop.
  std::map<const Value*, int> partials_;              // The buffer for each loop's result.
  std::map<int, ScalarOp> combiners_;                 // By buffer, of those that are read.
  Position grid_;
  Value* parts_;
  Value* blocks_;
  Value* block_;
};

}  // namespace

std::vector<LoopNest> splittable_nests(const Kernel& kernel) {
  if (!has_interchangeable_blocks(kernel)) return {};
  const Aliasing aliasing(kernel, {.disjoint = true});
  std::vector<LoopNest> nests;
  size_t summing = 0;
  for (const Op& op : kernel.body.ops) {
    if (!host_can_count(op)) continue;
    if (op.results.empty() ? only_stores(kernel, op, aliasing)
                           : only_sums(kernel, op, aliasing) && ++summing <= kMostSummingLaunches)
      nests.push_back(nest_from(op));
  }
  return nests;
}

SplitKernel split_loops(const Kernel& kernel) {
  SplitKernel split;
  for (const LoopNest& nest : splittable_nests(kernel)) {
    if (nest[0]->results.empty()) continue;
    split.launches.push_back(
        std::make_shared<const Kernel>(LaunchWriter(kernel).summing(split.launches.size())));
    for (const Value* sum : nest[0]->results) split.partial_results.push_back(sum->type);
  }
  split.launches.push_back(std::make_shared<const Kernel>(LaunchWriter(kernel).last()));
  return split;
}

}  // namespace tile
