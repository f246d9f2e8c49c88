#include "compiler/transform/resize_tiles.h"

#include <algorithm>
#include <set>

#include <bit>
#include "compiler/analysis/affine.h"
#include "compiler/analysis/aliasing.h"
#include "compiler/analysis/footprints.h"
#include "compiler/analysis/host_values.h"
#include "compiler/analysis/resources.h"
#include "compiler/analysis/tile_axes.h"
#include "compiler/analysis/uniformity.h"
#include "compiler/arch/product_tiles.h"
#include "compiler/transform/combine_atomics.h"
#include "compiler/transform/dead_code.h"
#include "compiler/transform/normalize.h"
#include "compiler/transform/regrid.h"
#include "compiler/transform/unshare_tiles.h"
#include "compiler/transform/write_sum.h"

namespace tile {
namespace {

using namespace ir;
using enum ScalarOp;
using Axis = TileAxes::Axis;

// Two threads hold a row of the accumulators, and each keeps some registers for the rest.
constexpr int64_t kMostResultsForEachRow = 2 * 192;
constexpr int64_t kLeastDepth = 32;
constexpr int64_t kElementsOfTurn = 4096;

std::vector<Op*> products_in(Region& region) {
  std::vector<Op*> products;
  walk(region, [&](Op& op) {
    if (op.kind == OpKind::Matmul) products.push_back(&op);
  });
  return products;
}

// Do this last: the axes no longer describe the kernel afterwards.
void set_length(Region& region, const TileAxes& axes, Axis axis, int64_t length,
                const Nesting& known) {
  const auto resize = [&](Value* value) {
    const int place = known.contains(value) ? axes.place_in(value, axis) : -1;
    if (place >= 0) value->type.shape[place] = length;
  };
  walk(region, [&](Op& op) {
    std::ranges::for_each(op.results, resize);
    for (Region& inner : op.regions) std::ranges::for_each(inner.arguments, resize);
  });
}

// Whether a part of one access may come before an earlier access's other parts. It may if each part
// keeps to its own elements, if all only add, or if all only store: an adjoint does that only once
// to an element that it never reads.
bool can_interleave(const Kernel& kernel, const Op& loop) {
  const std::set<int> summed = summed_buffers(kernel);
  std::set<int> read;
  walk(kernel.body, [&](const Op& op) {
    if (is_access(op) && op.kind != OpKind::Store && !summed.contains(buffer_of(op)))
      read.insert(buffer_of(op));
  });
  std::map<int, const Op*> first_writes;
  bool can = true;
  walk(loop.regions[0], [&](const Op& op) {
    if (!is_access(op) || op.kind == OpKind::Load || !read.contains(buffer_of(op))) return;
    const Op* first = first_writes.try_emplace(buffer_of(op), &op).first->second;
    can &= first == &op || (same_elements(*first, op) &&
                            std::ranges::none_of(op.get<Access>().axes, &AccessAxis::gathered));
  });
  return can;
}

// Whether an iteration's parts along the axis can be taken one after another: each tile with the
// axis is made in it, and each sum along the axis is only added up further.
class Additivity {
 public:
  Additivity(const Kernel& kernel, const TileAxes& axes, Axis axis)
      : aliasing_(kernel, {.disjoint = true}), axes_(axes), axis_(axis) {}

  bool holds_in(const Op& loop) {
    const Nesting body(loop.regions[0]);
    for (const Value* carried : LoopOp(loop).carried()) totals_[carried] = carried;
    visit(loop.regions[0]);
    for_each_use(loop,
                 [&](const Value* used) { holds_ &= body.contains(used) || !has_axis(used); });
    for (size_t i = 0; i < loop.results.size(); ++i)
      holds_ &= total_in(LoopOp(loop).next()[i]) == LoopOp(loop).carried()[i];
    return holds_ && runs_to_its_end(loop) && !axes_.is_rigid(axis_);
  }

 private:
  bool has_axis(const Value* value) const { return axes_.place_in(value, axis_) >= 0; }
  // The carried value that it is, plus parts; null if it is none.
  const Value* total_in(const Value* value) const {
    return totals_.contains(value) ? totals_.at(value) : nullptr;
  }
  bool is_part(const Value* value) const { return parts_.contains(value) || is_zero_tile(value); }
  bool is_sum(const Value* value) const {
    return parts_.contains(value) || totals_.contains(value);
  }

  // The result is a part plus `other`.
  void add(const Value* result, const Value* other) {
    holds_ &= is_part(other) || total_in(other) != nullptr;
    if (total_in(other) != nullptr) totals_[result] = total_in(other);
    if (is_part(other)) parts_.insert(result);
  }

  void visit(const Region& region) {
    for (const Op& op : region.ops) visit(op);
  }

  void visit_branch(const Op& op) {
    for (const Region& side : op.regions) visit(side);
    for (size_t i = 0; i < op.results.size(); ++i) {
      const Value* a = op.regions[0].yields[i];
      const Value* b = op.regions[1].yields[i];
      if (!is_sum(a) && !is_sum(b)) continue;
      holds_ &= is_part(a) == is_part(b) && total_in(a) == total_in(b);
      add(op.results[i], a);
    }
  }

  void visit(const Op& op) {
    const auto sums = std::ranges::count_if(op.operands, [&](Value* v) { return is_sum(v); });
    if (op.kind == OpKind::If && sums == 0) return visit_branch(op);
    holds_ &= !is_loop(op) && (op.kind != OpKind::Load || !aliasing_.may_change(buffer_of(op)));
    if (has_effects(op)) {
      const bool adds_part =
          is_atomic(op, AtomicOp::Add) && sums == 1 && parts_.contains(AccessOp(op).written());
      holds_ &= adds_part || (is_access(op) && sums == 0 && has_axis(AccessOp(op).value()));
    } else if (op.kind == OpKind::Matmul && axes_.sums(op, axis_)) {
      holds_ &= !is_sum(MatmulOp(op).a()) && !is_sum(MatmulOp(op).b());
      add(op.result(), MatmulOp(op).accumulator());
    } else if (axes_.sums(op, axis_)) {
      holds_ &= sums == 0;
      parts_.insert(op.result());
    } else if (sums > 0 && computes(op, Add)) {
      const size_t part = is_part(op.operands[0]) ? 0 : 1;
      holds_ &= is_part(op.operands[part]);
      add(op.result(), op.operands[1 - part]);
    } else if (sums > 0) {
      const bool is_linear = computes(op, Mul) || computes(op, Neg) || keeps_ends(op);
      holds_ &= is_linear && sums == 1 && !has_axis(op.result()) &&
                std::ranges::none_of(op.operands, [&](Value* v) { return total_in(v) != nullptr; });
      parts_.insert(op.results.begin(), op.results.end());
    } else {
      for_each_use(op, [&](const Value* used) { holds_ &= !is_sum(used); });
    }
  }

  Aliasing aliasing_;
  const TileAxes& axes_;
  Axis axis_;
  std::set<const Value*> parts_;
  std::map<const Value*, const Value*> totals_;
  bool holds_ = true;
};

// Along one axis of a tile in the loop. Gives whether it could.
bool shorten(Kernel& kernel, const Op& around, Value* const& tile, int along, int64_t length) {
  unshare_tiles(kernel);
  const Nesting nesting(kernel.body);
  const TileAxes axes(kernel);
  const Axis axis = axes.of(tile, along);
  const int64_t whole = tile->type.shape[along];
  if (whole % length != 0 || !Additivity(kernel, axes, axis).holds_in(around) ||
      !can_interleave(kernel, around))
    return false;
  const Cursor loop = nesting.cursor_in(*nesting.of(around).region, around);
  Region& body = loop.op->regions[0];
  Value* old_index = ForOp(*loop.op).index();
  Value* index = kernel.new_value(old_index->type);
  Builder top(kernel, body, body.ops.begin());
  const auto number = [&](int64_t value) { return top.integer(index->type.element, value); };
  Value* iteration = top(Div, {index, number(whole / length)});
  Value* offset = top(Mul, {top(Rem, {index, number(whole / length)}), number(length)});

  for (const auto& [access, place] : axes.windows_along(axis)) {
    const Cursor window = nesting.cursor_in(*nesting.of(*access).region, *access);
    const Builder out(kernel, *window.region, window.op);
    Value*& position = AccessOp(*window.op).position(place);
    if (access->get<Access>().axes[place].gathered) continue;
    // Where the windows follow each other, they still visibly do.
    Affine origin = affine_form(position, Affine::Wrapping::RuledOut);
    const bool follows = origin.terms.contains(old_index) && origin.terms.at(old_index) == whole;
    if (follows) origin.terms[old_index] = length;
    position = follows ? write_sum(out, nesting, origin,
                                   [&](const Value* term) {
                                     return term == old_index ? index : const_cast<Value*>(term);
                                   })
                       : out(Add, {position, out.convert(offset, kernel.index_type)});
  }
  std::vector<Cursor> iotas;
  rewrite(body, [&](Region& region, Position op) {
    if (op->kind == OpKind::Iota && axes.of(op->result(), axis_of(*op)) == axis)
      iotas.push_back({&region, op});
  });
  set_length(body, axes, axis, length, nesting);
  for (const auto& [region, op] : iotas) {
    const Builder out = Builder::after(kernel, *region, op);
    out.intercept(op->results[0], op->result()->type, [&](Value* own) {
      return out(Add, {own, out.convert(offset, own->type.element)});
    });
  }
  replace_uses(body, {{old_index, iteration}});
  ForOp(*loop.op).index() = index;
  const Builder before(kernel, *loop.region, loop.op);
  Value*& stop = ForOp(*loop.op).stop();
  stop = before(Mul, {before(Max, {stop, before.number_like(stop, 0)}),
                      before.integer(stop->type.element, whole / length)});
  canonicalize(kernel);
  return true;
}

bool shorten_depth(Kernel& kernel, const Op& product, int64_t length) {
  const Op* loop = Nesting(kernel.body).enclosing_loop(product);
  return loop != nullptr && shorten(kernel, *loop, MatmulOp(product).a(), 1, length);
}

// Along the rows (0) or the columns (1) of the product, if an axis of the grid counts them.
void resize_blocks(Kernel& kernel, const Op& product, int side, int64_t length) {
  using enum ScalarType;
  const int64_t whole = product.result()->type.shape[side];
  if (whole == length) return;
  unshare_tiles(kernel);
  const Nesting nesting(kernel.body);
  const TileAxes axes(kernel);
  const Axis axis = axes.of(product.result(), side);
  const Op* origin = nullptr;
  for (const Op& op : kernel.body.ops) {
    if (op.kind == OpKind::Tid && origin == nullptr)
      origin = axes.origin_of_windows(op.result(), axis);
  }
  std::vector<TileAxes::Window> writes = axes.windows_along(axis);
  std::erase_if(writes, [](const auto& window) { return !writes_memory(*window.access); });
  int all_writes = 0;
  walk(kernel.body, [&](const Op& op) { all_writes += writes_memory(op) ? 1 : 0; });
  if (origin == nullptr || all_writes != std::ssize(writes) ||
      std::ranges::any_of(writes, [&](const auto& window) {
        return AccessOp(*window.access).position(window.index) != origin->result();
      }))
    return;

  Builder front(kernel, kernel.body, kernel.body.ops.begin());
  Value*& count = nesting.cursor_in(kernel.body, grid_of(kernel))
                      .op->operands[axis_of(*source_of(*origin)->definition)];
  ValueMap copies;
  Value* end = front(
      Mul, {front.convert(copy_for_host(front, count, copies), I64), front.integer(I64, whole)});
  count = front.convert(
      front(Div, {front(Add, {end, front.integer(I64, length - 1)}), front.integer(I64, length)}),
      kernel.index_type);
  // The last block may now reach further than any did.
  for (const auto& [access, place] : whole % length != 0 ? writes : decltype(writes)()) {
    const Cursor write = nesting.cursor_in(*nesting.of(*access).region, *access);
    const Builder out(kernel, *write.region, write.op);
    Value*& extent = AccessOp(*write.op).extent(place);
    extent = out.convert(out(Min, {out.convert(extent, I64), end}), kernel.index_type);
  }
  nesting.cursor_in(kernel.body, *origin).op->operands[1] =
      front.integer(kernel.index_type, length);
  set_length(kernel.body, axes, axis, length, nesting);
}

bool is_loaded(const Value* tile) {
  const Op* op = tile->definition;
  while (op != nullptr && (op->kind == OpKind::Permute || computes(*op, Convert)))
    op = source_of(*op)->definition;
  return op != nullptr && op->kind == OpKind::Load;
}

bool is_added_to_memory(const Op& loop, const Op& product) {
  bool is_added = false;
  walk(loop.regions[0], [&](const Op& op) {
    if (!is_atomic(op, AtomicOp::Add)) return;
    const Value* term = AccessOp(op).written();
    while (is_computed_by(term, Mul)) term = source_of(*term->definition);
    is_added |= term == product.result();
  });
  return is_added;
}

void name_sizes(Kernel& kernel) {
  const Op& product = *products_in(kernel.body)[0];
  kernel.auto_values = {{"rows", product.result()->type.shape[0]},
                        {"columns", product.result()->type.shape[1]},
                        {"depth", MatmulOp(product).a()->type.shape[1]}};
}

}  // namespace

void shorten_iterations(Kernel& kernel) {
  std::vector<Op*> loops;
  walk(kernel.body, [&](Op& op) {
    if (op.kind == OpKind::For && products_in(op.regions[0]).size() > 1) loops.push_back(&op);
  });
  for (Op* loop : loops) {
    for (bool again = true; again;) {
      std::vector<Op*> products = products_in(loop->regions[0]);
      // One that goes to memory takes the registers of those that are done with.
      std::erase_if(products,
                    [&](const Op* product) { return is_added_to_memory(*loop, *product); });
      if (products.empty()) break;
      int64_t results = 0;
      const Nesting body(loop->regions[0]);
      for (const Op* product : products) {
        results += element_count(product->result()->type.shape);
        // A left factor that was computed before the loop waits in registers too.
        const Value* left = MatmulOp(*product).a();
        if (!body.contains(left) && !is_loaded(left)) results += bytes_of(left->type) / 4;
      }
      const Op& last = *products.back();
      const int64_t depth = MatmulOp(last).a()->type.shape[1];
      again = results > kMostResultsForEachRow * last.result()->type.shape[0] &&
              depth >= 2 * kLeastDepth && shorten_depth(kernel, last, depth / 2);
    }
  }
}

void take_rows_in_turn(Kernel& kernel) {
  const Op* largest = largest_tile(kernel);
  if (largest == nullptr || largest->result()->type.rank() != 2 ||
      largest_size(*largest) <= 2 * kElementsOfTurn || contains(kernel.body, OpKind::Matmul) ||
      !has_interchangeable_blocks(kernel))
    return;
  Kernel looped = clone(kernel);
  Regridder grid(looped);
  grid.out.add(OpKind::Grid, grid.extents, {});
  const Op& loop = grid.out.repeat(grid.number(1), {}, [&](const Values&) {
    grid.out.splice(grid.work.ops);
    return Values();
  });
  unshare_tiles(looped);
  const Op* load = nullptr;
  walk(loop.regions[0], [&](const Op& op) {
    if (op.kind == OpKind::Load && op.result()->type.shape == largest->result()->type.shape)
      load = &op;
  });
  const auto rows = std::bit_floor<uint64_t>(kElementsOfTurn / largest->result()->type.shape[1]);
  if (load == nullptr || rows == 0 ||
      !shorten(looped, loop, load->results[0], 0, static_cast<int64_t>(rows)))
    return;
  combine_atomics(looped);
  kernel = std::move(looped);
}

void offer_product_tiles(Kernel& kernel) {
  const std::vector<Op*> products = products_in(kernel.body);
  if (products.size() != 1 || kernel.threads != 0 ||
      !std::ranges::all_of(MatmulOp(*products[0]).factors(), is_loaded))
    return;
  const Type& factor = MatmulOp(*products[0]).a()->type;
  name_sizes(kernel);
  kernel.hints = {.split = kernel.hints.split};
  std::set seen{kernel.auto_values};
  for (const auto& [rows, columns, bytes] : kProductTiles) {
    Kernel other = clone(kernel);
    const Op& product = *products_in(other.body)[0];
    const int64_t depth = std::max<int64_t>(bytes / byte_size(factor.element), 16);
    resize_blocks(other, product, 0, rows);
    resize_blocks(other, product, 1, columns);
    if (depth < factor.shape[1]) shorten_depth(other, product, depth);
    name_sizes(other);
    if (!seen.insert(other.auto_values).second) continue;
    canonicalize(other);
    remove_dead_code(other);
    analyze_uniformity(other);
    kernel.candidates.push_back(std::make_shared<const Kernel>(std::move(other)));
  }
}

}  // namespace tile
