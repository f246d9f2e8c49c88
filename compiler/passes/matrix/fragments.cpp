#include "compiler/passes/matrix/fragments.h"

namespace tile {
namespace {

// One unit's share of a matrix, of which a thread holds runs of `run` elements.
Layout share_of(const ir::Product& product, int64_t rows, int64_t columns, int64_t run) {
  const int warps = product.unit == ir::MatrixUnit::Warpgroup ? kWarpgroupRows / kFragmentRows : 1;
  return Layout::items({rows / product.unit_rows / warps / kFragmentRows, 1}) *
         Layout::threads({warps, 1}) * Layout::items({1, columns / (4 * run)}) *
         Layout::items({2, 1}) * Layout::threads({8, 4}) * Layout::items({1, run});
}

}  // namespace

Layout accumulator_layout(const ir::Product& product, const Shape& result) {
  return Layout::threads({product.unit_rows, product.unit_columns}) *
         share_of(product, result[0], result[1] / product.unit_columns, 2);
}

Layout left_operand_layout(const ir::Product& product, int64_t rows) {
  return Layout::threads({product.unit_rows, 1}) * Layout::copies(product.unit_columns) *
         share_of(product, rows, product.depth, 4 / byte_size(product.element));
}

}  // namespace tile
