#include "compiler/gradient/regrid.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "compiler/gradient/memory_plan.h"
#include "compiler/gradient/sums.h"
#include "compiler/ir/liveness.h"
#include "compiler/passes/aliasing.h"
#include "compiler/passes/passes.h"
#include "compiler/transform/normalize.h"

namespace tile::gradient {
namespace {

using enum ScalarOp;

constexpr int64_t kMostBlocksForEachProcessor = 8;
constexpr int kPointsForEachProcessor = 1024;
constexpr int64_t kMostBytesAhead = 16 * 1024;

bool is_declaration(const Op& op) {
  return op.kind == OpKind::Extents || op.kind == OpKind::Grid || op.kind == OpKind::Require;
}

void drop_declarations(Region& region) {
  region.ops.remove_if(is_declaration);
  for (Op& op : region.ops) std::ranges::for_each(op.regions, drop_declarations);
}

// Takes a kernel's work out of it, to put it back inside a loop.
class Regridder {
 public:
  explicit Regridder(Kernel& kernel) : out(kernel, kernel.body, grid_of(kernel).span) {
    ValueMap copies;
    for (const Op& op : kernel.body.ops) clone(kernel, op, work, work.ops.end(), copies);
    drop_declarations(work);
    keep_only(kernel, is_declaration);
    const auto grid = std::ranges::find(kernel.body.ops, OpKind::Grid, &Op::kind);
    extents = grid->operands;
    kernel.body.ops.erase(grid);
  }

  Value* number(int value) const { return out.number(out.kernel.index_type, value); }
  Value* tid(int axis) const { return out.value(OpKind::Tid, {}, {out.kernel.index_type}, axis); }

  // `tids` gives, for the loop's index, what the work sees as its place in the old grid.
  void finish(const Values& bounds, const std::function<Values(Value*)>& tids) {
    Op& loop = out.add(OpKind::For, bounds, {});
    out.fill(loop.regions.emplace_back(), {bounds[0]->type}, [&](const Values& index) {
      const Values place = tids(index[0]);
      for (auto op = work.ops.begin(); op != work.ops.end();)
        op =
            op->kind == OpKind::Tid ? replace_op(work, op, {place[op->get<int>()]}) : std::next(op);
      out.builder().splice(work.ops);
      return Values{out.builder().boolean(true)};
    });
    tidy(out.kernel);
    gather_sums(out.kernel);
    remove_dead_code(out.kernel, {});
  }

  Writer out;
  Region work;
  Values extents;
};

// How many elements all blocks add to, if a loop over the blocks could hold their sums.
int64_t common_sums(const Kernel& kernel) {
  const Op* largest = largest_tile(kernel);
  if (largest != nullptr && largest_size(*largest) > kMaxHeld) return 0;
  if (std::ranges::all_of(grid_of(kernel).operands,
                          [](const Value* n) { return constant_int(n) == 1; }))
    return 0;
  int64_t elements = 0;
  for (const int buffer : sums_of(kernel)) {
    for (const Op* add : accesses_to(kernel, buffer)) {
      if (std::ranges::all_of(address_of(*add), is_fixed)) elements += size_of(*add);
    }
  }
  return elements;
}

// About as many as the registers hold at once. Any more would only add their sums more often.
int blocks_for_each_processor(int64_t sums) {
  return static_cast<int>(std::clamp<int64_t>(kMaxHeld / sums, 1, kMostBlocksForEachProcessor));
}

// The load as it is in another iteration. Null if its address takes more than arithmetic on the
// index.
Value* load_in_iteration(Writer& out, const Op& loop, const Op& load, Value* index) {
  const Region& body = loop.regions[0];
  std::set<const Value*> wanted(load.operands.begin(), load.operands.end());
  std::vector<const Op*> ops{&load};
  for (const Op& op : std::views::reverse(body.ops)) {
    if (std::ranges::none_of(op.results, [&](Value* v) { return wanted.contains(v); })) continue;
    if (op.kind != OpKind::Compute) return nullptr;
    wanted.insert(op.operands.begin(), op.operands.end());
    ops.push_back(&op);
  }
  if (!wanted.contains(body.arguments[0])) return nullptr;
  ValueMap copies{{body.arguments[0], index}};
  for (const Op* op : std::views::reverse(ops))
    clone(out.kernel, *op, *out.region, out.region->ops.end(), copies);
  return copies.at(load.result());
}

// The sums leave room for few blocks, too few to cover each other's wait for memory. So what an
// iteration loads before its first reduction is loaded an iteration ahead.
void load_ahead(Kernel& kernel) {
  const auto loop = std::ranges::find_if(kernel.body.ops, [](const Op& op) {
    return op.kind == OpKind::For && is_defined_by(op.operands[0], OpKind::Tid);
  });
  Region& body = loop->regions[0];
  const auto reduction = std::ranges::find(body.ops, OpKind::Reduce, &Op::kind);
  if (reduction == body.ops.end() || contains(body, OpKind::Matmul)) return;
  const Aliasing aliasing(kernel, {.disjoint = true});
  int64_t held = 0;
  for (auto next = body.ops.begin(); next != reduction;) {
    const auto load = next++;
    if (load->kind != OpKind::Load || !involves_tiles(*load) ||
        aliasing.may_change(buffer_of(*load)))
      continue;
    held += size_of(*load) * byte_size(load->result()->type.element);
    if (held > kMostBytesAhead) return;
    Value* first = nullptr;
    write_at(kernel, kernel.body, loop, load->span,
             [&](Writer& out) { first = load_in_iteration(out, *loop, *load, loop->operands[0]); });
    if (first == nullptr) continue;
    write_at(kernel, body, load, load->span, [&](Writer& out) {
      body.yields.push_back(
          load_in_iteration(out, *loop, *load, out(Add, {body.arguments[0], loop->operands[2]})));
    });
    replace_op(body, load, {add_carried(kernel, *loop, first)});
    kernel.hints.crowding = 1;  // What the loop carries now tells as much.
  }
}

// Whether the add is in the only loop, and all else is cheap to do again in every iteration of it.
bool is_lone_product(const Kernel& whole, const Kernel& part, const Op& add,
                     const std::set<int>& kept) {
  const Op* loop = Nesting(part.body).of(add).owner;
  if (loop == nullptr || loop->kind != OpKind::For || !loop->results.empty() ||
      loop->operands[1]->type.element != part.index_type || !is_fixed(loop->operands[1]) ||
      !contains(loop->regions[0], OpKind::Matmul) ||
      std::ranges::none_of(part.body.ops, [&](const Op& op) { return &op == loop; }))
    return false;
  const Aliasing aliasing(whole, {.disjoint = true});
  bool simple = true;
  walk(part.body, [&](const Op& op) {
    simple &= (!is_loop(op) || &op == loop) &&
              (!is_access(op) || &op == &add || kept.contains(buffer_of(op)) ||
               !aliasing.may_change(buffer_of(op)));
  });
  return simple;
}

// An axis of the grid along which the blocks add to the same elements; -1 if there is none.
int summed_axis(const Kernel& kernel, const Op& add) {
  Liveness address(kernel.body);
  for (const Value* value : address_of(add)) address.keep(value);
  for (const Op& op : kernel.body.ops) {
    if (op.kind == OpKind::Tid && !address.is_live(op)) return op.get<int>();
  }
  return -1;
}

bool takes_a_loop(const Kernel& kernel, const Value* tile) {
  Liveness sources(kernel.body);
  sources.keep(tile);
  return std::ranges::any_of(kernel.body.ops,
                             [&](const Op& op) { return is_loop(op) && sources.is_live(op); });
}

// Adds a parameter with a tile for each block, and gives this block's.
Address declare_tiles(Writer& out, const Type& type) {
  Kernel& kernel = out.kernel;
  const Type index{kernel.index_type};
  const Values grid = grid_of(kernel).operands;
  const int buffer = static_cast<int>(kernel.buffers.size());
  Address address{{}, {.buffer = buffer}};
  Values extents;
  for (int axis = 0; axis < std::ssize(grid) + type.rank(); ++axis) {
    const int tile_axis = std::max(axis - static_cast<int>(grid.size()), -1);
    Value* zero = out.number(index.element, 0);
    extents.push_back(tile_axis < 0 ? out(Max, {grid[axis], zero})
                                    : out.builder().integer(index.element, type.shape[tile_axis]));
    address.access.axes.push_back({.tile_axis = tile_axis});
    address.operands.insert(
        address.operands.end(),
        {tile_axis < 0 ? out.value(OpKind::Tid, {}, index, axis) : zero, extents.back(),
         out.value(OpKind::Stride, {}, {ScalarType::I64}, Axes{buffer, axis})});
  }
  const std::string name = fmt::format("kept{}", buffer);
  kernel.buffers.push_back(
      {name, type.element, static_cast<int>(kernel.parameters.size()), {}, out.span});
  kernel.parameters.push_back(
      {name, type.element, true, Permission::Mut, std::vector(extents.size(), Dimension{"?"})});
  out.add(OpKind::Extents, extents, {}, buffer);
  return address;
}

}  // namespace

std::set<int> keep_costly_operands(Kernel& kernel) {
  constexpr size_t kMostGridAxes = 3;  // A tensor has five.
  std::set<int> kept;
  const Values& grid = grid_of(kernel).operands;
  if (grid.size() > kMostGridAxes || !std::ranges::all_of(grid, is_fixed)) return kept;
  for (auto loop = kernel.body.ops.begin(); loop != kernel.body.ops.end(); ++loop) {
    if (loop->kind != OpKind::For || !loop->results.empty()) continue;
    Region& body = loop->regions[0];
    for (auto product = body.ops.begin(); product != body.ops.end(); ++product) {
      for (size_t side = 0; product->kind == OpKind::Matmul && side < 2; ++side) {
        Value* operand = product->operands[side];
        Value* tile = is_computed_by(operand, Convert) ? operand->definition->operands[0] : operand;
        if (Nesting(kernel.body).is_defined_in(tile, *loop) || !takes_a_loop(kernel, tile))
          continue;
        Address own;
        write_at(kernel, kernel.body, loop, product->span, [&](Writer& out) {
          own = declare_tiles(out, operand->type);
          out.add(OpKind::Store, joined(own.operands, {out.convert(tile, operand->type.element)}),
                  {}, own.access);
        });
        write_at(kernel, body, body.ops.begin(), product->span, [&](Writer& out) {
          Value* again =
              out.value(OpKind::Load, joined(own.operands, {out.zero({operand->type.element})}),
                        operand->type, own.access);
          replace_uses(body, {{operand, again}});
        });
        kept.insert(own.access.buffer);
      }
    }
  }
  tidy(kernel);
  return kept;
}

void share_grid(Kernel& kernel) {
  const int64_t sums = common_sums(kernel);
  if (sums == 0) return;
  Regridder grid(kernel);
  Writer& out = grid.out;
  Value* total = grid.number(1);
  for (Value* extent : grid.extents) total = out(Mul, {total, out(Max, {extent, grid.number(0)})});
  Value* processors =
      out.convert(out.value(OpKind::Processors, {}, {ScalarType::I32}), kernel.index_type);
  Value* each =
      grid.number(kernel.has_blocks ? blocks_for_each_processor(sums) : kPointsForEachProcessor);
  Value* workers = out(Min, {total, out(Mul, {processors, each})});
  out.add(OpKind::Grid, {workers}, {});
  grid.finish({grid.tid(0), total, workers}, [&](Value* point) {
    Values tids(grid.extents.size(), point);
    for (size_t axis = tids.size() - 1; axis > 0; --axis) {
      tids[axis - 1] = out(Div, {tids[axis], grid.extents[axis]});
      tids[axis] = out(Rem, {tids[axis], grid.extents[axis]});
    }
    return tids;
  });
  load_ahead(kernel);
}

std::optional<Kernel> with_loop_over_blocks(const Kernel& kernel, int gradient,
                                            const std::set<int>& kept) {
  if (accesses_to(kernel, gradient).size() != 1 || !contains(kernel.body, OpKind::Matmul))
    return std::nullopt;
  Kernel part = clone(kernel);
  keep_only(part, [&](const Op& op) {
    return is_declaration(op) || (is_access(op) && buffer_of(op) == gradient);
  });
  const Op& add = *accesses_to(part, gradient)[0];
  const int axis = summed_axis(part, add);
  if (axis < 0 || !is_lone_product(kernel, part, add, kept)) return std::nullopt;

  Regridder grid(part);
  Op& loop = *std::ranges::find(grid.work.ops, OpKind::For, &Op::kind);
  Values extents = grid.extents;
  ValueMap copies;
  extents[axis] = copy_fixed(grid.out, loop.operands[1], copies);
  grid.out.add(OpKind::Grid, extents, {});
  replace_uses(loop.regions[0], {{loop.regions[0].arguments[0], grid.tid(axis)}});
  loop.operands[1] = grid.number(1);
  grid.finish({grid.number(0), grid.extents[axis], grid.number(1)}, [&](Value* index) {
    Values tids;
    for (int other = 0; other < std::ssize(extents); ++other)
      tids.push_back(other == axis ? index : grid.tid(other));
    return tids;
  });
  return part;
}

}  // namespace tile::gradient
