// A product's scales are small, but each comes from far away: a load takes longer than a whole
// iteration. So the producer copies them into stages too, and they are read while the product runs.
//
//   %s = load scales[...]            prefetch @2, scales[...]
//   %t = mma ...                     %t = mma ...
//   %p = await_mma %t                %s = read_stage (acquire @2); release @2
//   %acc = fma %s, %p, %acc          %p = await_mma %t
#include <algorithm>

#include "compiler/analysis/resources.h"
#include "compiler/schedule/async/stages.h"
#include "compiler/schedule/memory/allocate_shared.h"
#include "compiler/schedule/mma/operands.h"
#include "compiler/transform/run_ahead.h"

namespace tile {
namespace {

using namespace ir;
using enum ScalarOp;

// Of at most one axis that is longer than 1, with elements that cp.async can take one by one.
bool is_vector(const Op& load, const Heuristics& heuristics) {
  const AccessOp access(load);
  const Type& type = load.result()->type;
  const auto fill = constant_of(access.fill());
  return byte_size(type.element) >= 4 && fill && fill->bits == 0 &&
         element_count(type.shape) <= heuristics.longest_vector_to_stage &&
         std::ranges::count_if(type.shape, [](int64_t length) { return length > 1; }) <= 1 &&
         std::ranges::none_of(access.axes(), [](const AccessAxis& axis) {
           return axis.gathered || (axis.tile_axis >= 0 && !axis.bounded);
         });
}

// The vector is a column, whose rows have one element each.
Values column_box(const Builder& out, const Op& load) {
  const AccessOp access(load);
  const auto index = [&](int64_t value) { return out.integer(out.kernel().index_type, value); };
  Value* offset = out.integer(ScalarType::I64, 0);
  const Values columns{index(0), index(1),
                       out.integer(ScalarType::I64, byte_size(load.result()->type.element))};
  Values rows = columns;
  Values others;
  for (size_t i = 0; i < access.axes().size(); ++i) {
    const Values axis{access.position(i), access.extent(i), access.stride(i)};
    if (access.length(i) > 1) {
      rows = axis;
    } else if (access.axes()[i].bounded) {
      others = joined(others, axis);
    } else {
      offset = out(Add, {offset, out(Mul, {out.convert(axis[0], ScalarType::I64), axis[2]})});
    }
  }
  return joined(joined(joined({offset}, columns), rows), others);
}

// Moves the load behind the start of the next product, with what is computed from it, unless the
// product needs that.
void move_beside_product(Region& region, Position load) {
  const auto product = std::find_if(load, region.ops.end(), starts_product);
  if (product == region.ops.end()) return;
  std::vector<Position> moving{load};
  std::set<const Value*> values{load->result()};
  for (auto op = std::next(load); op != std::next(product); ++op) {
    bool follows = false;
    for_each_use(*op, [&](const Value* value) { follows |= values.contains(value); });
    if (!follows) continue;
    if (op->kind != OpKind::Compute && op->kind != OpKind::Broadcast && op->kind != OpKind::Reshape)
      return;
    moving.push_back(op);
    values.insert(op->result());
  }
  const auto after = std::next(product);
  for (const Position op : moving) region.ops.splice(after, region.ops, op);
}

void stage(ScheduledKernel& kernel, Region& region, Position load) {
  const Type type = load->result()->type;
  const int bytes = byte_size(type.element);
  const int buffer = add_stages(kernel, load->span,
                                {.copy = CopyMethod::CpAsync,
                                 .tile = {element_count(type.shape), bytes},
                                 .tensor = buffer_of(*load),
                                 .count = 2,
                                 .copy_bytes = bytes,
                                 .has_producer = true,
                                 .read_by_warps = true});
  kernel.remarks.push_back({load->span, FastPath::ProducerCopy, {}, buffer_of(*load)});
  if (!has_many_products(region)) move_beside_product(region, load);
  const Builder out(kernel, region, load);
  out.add(OpKind::Prefetch, column_box(out, *load), {}, buffer);
  Value* stage = out.value(OpKind::Acquire, {}, {.stage_of = buffer}, buffer);
  const Shape column = type.is_tile() ? Shape{element_count(type.shape), 1} : Shape{};
  Value* read = out.value(OpKind::ReadStage, {stage}, {type.element, column}, buffer);
  out.add(OpKind::Release, {}, {}, buffer);
  replace_op(region, load, {type.is_tile() ? out.reshape(read, type.shape) : read});
}

}  // namespace

void stage_vectors(ScheduledKernel& kernel, const PassContext& context) {
  if (!kernel.has_producer()) return;
  const Aliasing aliasing(kernel, context.assumptions);
  const Nesting nesting(kernel.body);
  BackwardSlice addresses(kernel.body);
  walk(kernel.body, [&](const Op& op) {
    if (op.kind == OpKind::Prefetch) addresses.add(op);
  });
  std::vector<Cursor> loads;
  rewrite(kernel.body, [&](Region& region, Position op) {
    const Op* loop = op->kind == OpKind::Load ? nesting.of(*op).owner : nullptr;
    if (loop == nullptr || !is_loop(*loop) || nesting.stays_put(*op, *loop) ||
        (std::ranges::count_if(region.ops, starts_product) != 1 && !has_many_products(region)) ||
        addresses.contains(*op) || !plan_of<AccessPlan>(*op).invariant || op->result()->layout ||
        op->per_thread || !is_vector(*op, context.heuristics()) ||
        !can_run_in_producer(kernel, *op, aliasing))
      return;
    loads.push_back({&region, op});
  });
  // A load that another's address needs stays as it is.
  BackwardSlice needed(kernel.body);
  for (const Cursor& load : loads) {
    for (const Value* operand : load.op->operands) needed.add(operand);
  }
  std::erase_if(loads, [&](const Cursor& load) { return needed.contains(*load.op); });
  for (const auto& [region, load] : loads) {
    const int64_t room =
        unallocated_shared_bytes(kernel, context.target) - context.reserved_shared_bytes;
    if (room > kSpareSharedBytes + 2 * bytes_of(load->result()->type) + SharedTile::kAlignment)
      stage(kernel, *region, load);
  }
}

}  // namespace tile
