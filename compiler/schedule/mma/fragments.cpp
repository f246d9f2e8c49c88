#include "compiler/schedule/mma/fragments.h"

namespace tile {
namespace {

// One unit's share of a matrix, of which a thread holds runs of `run` elements.
Layout share_of(const ir::MmaPlan& plan, int64_t rows, int64_t columns, int64_t run) {
  const int warps = plan.unit == ir::MatrixUnit::Warpgroup ? kWarpgroupRows / kFragmentRows : 1;
  return Layout::items({rows / plan.unit_rows / warps / kFragmentRows, 1}) *
         Layout::threads({warps, 1}) * Layout::items({1, columns / (4 * run)}) *
         Layout::items({2, 1}) * Layout::threads({8, 4}) * Layout::items({1, run});
}

}  // namespace

Layout accumulator_layout(const ir::MmaPlan& plan, const Shape& result) {
  return Layout::threads({plan.unit_rows, plan.unit_columns}) *
         share_of(plan, result[0], result[1] / plan.unit_columns, 2);
}

Layout left_operand_layout(const ir::MmaPlan& plan, int64_t rows) {
  return Layout::threads({plan.unit_rows, 1}) * Layout::copies(plan.unit_columns) *
         share_of(plan, rows, plan.k, 4 / byte_size(plan.element));
}

}  // namespace tile
