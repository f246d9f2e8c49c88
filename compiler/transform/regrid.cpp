#include "compiler/transform/regrid.h"

#include <algorithm>

#include "compiler/analysis/footprints.h"
#include "compiler/analysis/host_values.h"
#include "compiler/ir/op_table.h"
#include "compiler/transform/combine_atomics.h"
#include "compiler/transform/dead_code.h"
#include "compiler/transform/normalize.h"
#include "compiler/transform/prefetch_loads.h"

namespace tile {
namespace {

using namespace ir;
using enum ScalarOp;

constexpr int64_t kMostBlocksForEachProcessor = 8;
constexpr int kPointsForEachProcessor = 1024;

// How many elements all blocks add to, if a loop over the blocks could hold their sums.
int64_t common_sums(const Kernel& kernel) {
  const Op* largest = largest_tile(kernel);
  if (largest != nullptr && largest_size(*largest) > kMaxSummedInRegisters) return 0;
  if (std::ranges::all_of(grid_of(kernel).operands,
                          [](const Value* n) { return constant_int(n) == 1; }))
    return 0;
  int64_t elements = 0;
  for (const int buffer : summed_buffers(kernel)) {
    for (const Op* add : accesses_to(kernel, buffer)) {
      if (std::ranges::all_of(address_of(*add), host_can_compute))
        elements += element_count(AccessOp(*add).value()->type.shape);
    }
  }
  return elements;
}

// About as many as the registers hold at once. Any more would only add their sums more often.
int blocks_for_each_processor(int64_t sums) {
  return static_cast<int>(
      std::clamp<int64_t>(kMaxSummedInRegisters / sums, 1, kMostBlocksForEachProcessor));
}

}  // namespace

bool is_declaration(const Op& op) {
  return op.kind == OpKind::Extents || op.kind == OpKind::Grid || op.kind == OpKind::Require;
}

bool has_interchangeable_blocks(const Kernel& kernel) {
  bool can_tell = !kernel.has_blocks || std::ranges::any_of(kernel.buffers, &Buffer::is_shared);
  walk(kernel.body, [&](const Op& op) {
    can_tell |= has_trait(op, kLanes) || op.kind == OpKind::ThreadIndex ||
                op.kind == OpKind::Local || op.kind == OpKind::Assemble ||
                op.kind == OpKind::Print || op.kind == OpKind::Assert;
  });
  return !can_tell;
}

void place_work(const Builder& out, Region& work, const Values& indices) {
  ValueMap map;
  walk(work, [&](const Op& op) {
    if (op.kind == OpKind::Tid) map[op.result()] = indices[axis_of(op)];
  });
  replace_uses(work, map);
  remove_ops(work, [](const Op& op) { return op.kind == OpKind::Tid; });
  out.splice(work.ops);
}

Regridder::Regridder(Kernel& kernel) : out(kernel, kernel.body, grid_of(kernel).span) {
  ValueMap copies;
  for (const Op& op : kernel.body.ops) Builder(kernel, work).copy(op, copies);
  remove_ops(work, is_declaration);
  keep_only(kernel, is_declaration);
  extents = grid_of(kernel).operands;
  remove_ops(kernel.body, [](const Op& op) { return op.kind == OpKind::Grid; });
}

void Regridder::finish(const Values& bounds, const std::function<Values(Value*)>& indices) {
  out.loop(bounds, {}, [&](const Values& index) {
    place_work(out, work, indices(index[0]));
    return Values();
  });
  canonicalize(out.kernel());
  combine_atomics(out.kernel());
  remove_dead_code(out.kernel());
}

void make_persistent(Kernel& kernel) {
  const int64_t sums = common_sums(kernel);
  if (sums == 0) return;
  // With a few registers too many, half of the blocks would wait for the others to end.
  const Op* largest = largest_tile(kernel);
  const bool fits_twice = kernel.threads == 0 && blocks_for_each_processor(sums) == 2 &&
                          largest != nullptr && 2 * largest_size(*largest) <= sums;
  Regridder grid(kernel);
  Builder& out = grid.out;
  Value* total = grid.number(1);
  for (Value* extent : grid.extents) total = out(Mul, {total, out(Max, {extent, grid.number(0)})});
  Value* processors =
      out.convert(out.value(OpKind::Processors, {}, {ScalarType::I32}), kernel.index_type);
  Value* each =
      grid.number(kernel.has_blocks ? blocks_for_each_processor(sums) : kPointsForEachProcessor);
  Value* workers = out(Min, {total, out(Mul, {processors, each})});
  out.add(OpKind::Grid, {workers}, {});
  if (fits_twice) kernel.hints.occupancy = 2;
  grid.finish({out.tid(0), total, workers}, [&](Value* point) {
    Values tids(grid.extents.size(), point);
    for (size_t axis = tids.size() - 1; axis > 0; --axis) {
      tids[axis - 1] = out(Div, {tids[axis], grid.extents[axis]});
      tids[axis] = out(Rem, {tids[axis], grid.extents[axis]});
    }
    return tids;
  });
  prefetch_loads(kernel);
}

}  // namespace tile
