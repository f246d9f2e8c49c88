// The tensor cores treat their operands differently. Only the left one can come from registers, and
// wgmma wants 64 of its rows, but only 8 columns of the right. So `a b` is sometimes better
// computed as the transpose of `b' a'`: when a has few rows, or when b is unpacked or scaled first.
#include <algorithm>

#include "compiler/analysis/backward_slice.h"
#include "compiler/schedule/mma/operands.h"
#include "compiler/schedule/passes.h"

namespace tile {
namespace {

using namespace ir;

Value* transposed(const Builder& out, Value* matrix) {
  const Type& type = matrix->type;
  if (is_zero_tile(matrix)) return out.zero({type.element, {type.shape[1], type.shape[0]}});
  if (is_defined_by(matrix, OpKind::Permute)) return source_of(*matrix->definition);
  return out.permute(matrix, {1, 0});
}

// A result is laid out as the next product's left operand must be, and its transpose is not.
bool are_chained(const Kernel& kernel, const std::vector<Cursor>& products) {
  BackwardSlice slice(kernel.body);
  for (const Cursor& product : products) {
    for (const Value* factor : MatmulOp(*product.op).factors()) slice.add(factor);
  }
  return std::ranges::any_of(products,
                             [&](const Cursor& each) { return slice.contains(*each.op); });
}

bool gains_by_swapping(const ScheduledKernel& kernel, const Nesting& nesting, const Op& op,
                       const Target& target) {
  const MatmulOp product(op);
  const Shape& shape = op.result()->type.shape;
  const int64_t groups = std::max(kernel.threads / kWarpgroupSize, 1);
  if (byte_size(product.a()->type.element) > 2 || op.result()->layout ||
      kernel.threads % kWarpgroupSize != 0 || shape[1] % (groups * kWarpgroupRows) != 0 ||
      shape[0] > kMaxWarpgroupColumns || !source_load(product.a()))
    return false;
  if (target.arch->has(kWgmma) && shape[0] <= target.heuristics().most_rows_to_swap) return true;
  // A transpose's source has K along its rows, as a left operand's registers do.
  return !source_load(product.b()) && is_defined_by(product.b(), OpKind::Permute) &&
         nesting.of(source_of(*product.b()->definition)).region == nesting.of(op).region;
}

}  // namespace

void swap_operands(ScheduledKernel& kernel, const PassContext& context) {
  const std::vector<Cursor> products = find_products(kernel.body);
  if (products.empty() || !context.target.arch->has(kMma) || are_chained(kernel, products)) return;
  // All or none, since they share the block's threads and may share operands.
  const Nesting nesting(kernel.body);
  if (!std::ranges::all_of(products, [&](const Cursor& each) {
        return gains_by_swapping(kernel, nesting, *each.op, context.target);
      }))
    return;
  for (const auto& [region, op] : products) {
    const Builder before(kernel, *region, op);
    const MatmulOp product(*op);
    std::swap(product.a(), product.b());
    for (Value*& operand : op->operands) operand = transposed(before, operand);
    const Builder after = Builder::after(kernel, *region, op);
    after.intercept(op->results[0], product.accumulator()->type,
                    [&](Value* result) { return after.permute(result, {1, 0}); });
    kernel.remarks.push_back({op->span, FastPath::SwappedOperands});
  }
}

}  // namespace tile
