#include "compiler/transform/interchange.h"

#include <fmt/format.h>

#include <algorithm>

#include "compiler/analysis/aliasing.h"
#include "compiler/analysis/backward_slice.h"
#include "compiler/analysis/footprints.h"
#include "compiler/analysis/host_values.h"
#include "compiler/transform/dead_code.h"
#include "compiler/transform/normalize.h"
#include "compiler/transform/regrid.h"

namespace tile {
namespace {

using namespace ir;
using enum ScalarOp;

// Whether the add is in the only loop, and all else is cheap to do again in every iteration of it.
bool is_lone_product(const Kernel& whole, const Kernel& part, const Op& add,
                     const std::set<int>& kept) {
  const Op* loop = Nesting(part.body).of(add).owner;
  if (loop == nullptr || loop->kind != OpKind::For || !loop->results.empty() ||
      ForOp(*loop).stop()->type.element != part.index_type ||
      !host_can_compute(ForOp(*loop).stop()) || !contains(loop->regions[0], OpKind::Matmul) ||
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
  BackwardSlice address(kernel.body);
  for (const Value* value : address_of(add)) address.add(value);
  for (const Op& op : kernel.body.ops) {
    if (op.kind == OpKind::Tid && !address.contains(op)) return axis_of(op);
  }
  return -1;
}

bool takes_a_loop(const Kernel& kernel, const Value* tile) {
  BackwardSlice sources(kernel.body);
  sources.add(tile);
  return std::ranges::any_of(kernel.body.ops,
                             [&](const Op& op) { return is_loop(op) && sources.contains(op); });
}

// Adds a parameter with a tile for each block, and gives this block's.
Address declare_tiles(Builder& out, const Type& type) {
  Kernel& kernel = out.kernel();
  const Type index{kernel.index_type};
  const Values grid = grid_of(kernel).operands;
  const int buffer = static_cast<int>(kernel.buffers.size());
  Address address{{}, {.buffer = buffer}};
  Values extents;
  for (int axis = 0; axis < std::ssize(grid) + type.rank(); ++axis) {
    const int tile_axis = std::max(axis - static_cast<int>(grid.size()), -1);
    Value* zero = out.number(index.element, 0);
    extents.push_back(tile_axis < 0 ? out(Max, {grid[axis], zero})
                                    : out.integer(index.element, type.shape[tile_axis]));
    address.access.axes.push_back({.tile_axis = tile_axis});
    address.operands.insert(address.operands.end(),
                            {tile_axis < 0 ? out.tid(axis) : zero, extents.back(),
                             out.value(OpKind::Stride, {}, {ScalarType::I64}, Axes{buffer, axis})});
  }
  const std::string name = fmt::format("kept{}", buffer);
  kernel.buffers.push_back(
      {name, type.element, static_cast<int>(kernel.parameters.size()), {}, out.span()});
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
  if (grid.size() > kMostGridAxes || !std::ranges::all_of(grid, host_can_compute)) return kept;
  for (auto loop = kernel.body.ops.begin(); loop != kernel.body.ops.end(); ++loop) {
    if (loop->kind != OpKind::For || !loop->results.empty()) continue;
    Region& body = loop->regions[0];
    for (auto product = body.ops.begin(); product != body.ops.end(); ++product) {
      for (size_t side = 0; product->kind == OpKind::Matmul && side < 2; ++side) {
        Value* operand = MatmulOp(*product).factors()[side];
        Value* tile = is_computed_by(operand, Convert) ? operand->definition->operands[0] : operand;
        if (Nesting(kernel.body).is_defined_in(tile, *loop) || !takes_a_loop(kernel, tile))
          continue;
        Builder out(kernel, kernel.body, loop);
        out.set_span(product->span);
        const Address own = declare_tiles(out, operand->type);
        out.add(OpKind::Store, joined(own.operands, {out.convert(tile, operand->type.element)}), {},
                own.access);
        out = Builder(kernel, body, body.ops.begin());
        out.set_span(product->span);
        Value* again =
            out.value(OpKind::Load, joined(own.operands, {out.zero({operand->type.element})}),
                      operand->type, own.access);
        replace_uses(body, {{operand, again}});
        kept.insert(own.access.buffer);
      }
    }
  }
  canonicalize(kernel);
  return kept;
}

std::optional<Kernel> interchange(const Kernel& kernel, int summed, const std::set<int>& kept) {
  if (accesses_to(kernel, summed).size() != 1 || !contains(kernel.body, OpKind::Matmul))
    return std::nullopt;
  Kernel part = clone(kernel);
  keep_only(part, [&](const Op& op) {
    return is_declaration(op) || (is_access(op) && buffer_of(op) == summed);
  });
  const Op& add = *accesses_to(part, summed)[0];
  const int axis = summed_axis(part, add);
  if (axis < 0 || !is_lone_product(kernel, part, add, kept)) return std::nullopt;

  Regridder grid(part);
  Op& loop = *std::ranges::find(grid.work.ops, OpKind::For, &Op::kind);
  Values extents = grid.extents;
  ValueMap copies;
  extents[axis] = copy_for_host(grid.out, ForOp(loop).stop(), copies);
  grid.out.add(OpKind::Grid, extents, {});
  replace_uses(loop.regions[0], {{ForOp(loop).index(), grid.out.tid(axis)}});
  ForOp(loop).stop() = grid.number(1);
  grid.finish({grid.number(0), grid.extents[axis], grid.number(1)}, [&](Value* index) {
    Values tids;
    for (int other = 0; other < std::ssize(extents); ++other)
      tids.push_back(other == axis ? index : grid.out.tid(other));
    return tids;
  });
  return part;
}

}  // namespace tile
