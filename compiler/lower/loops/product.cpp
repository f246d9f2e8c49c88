// Lowers Matmul, on factors that `fuse_tiles` has packed.
//
// A patch of the result stays in the vector registers for all of K:
//
//   for each k:
//     load the patch's vectors of b's row k
//     for each of its rows: broadcast a[row, k], and multiply-add it with each of those vectors
//
// Each element adds its terms in order, so the patch's shape does not change the result.
#include "compiler/layout/rounding.h"
#include "compiler/lower/loops/elements.h"
#include "compiler/lower/loops/lookahead.h"
#include "compiler/lower/loops/loop_ops.h"
#include "compiler/lower/ops.h"

namespace tile::lower {
namespace {

using llvm::Value;

class Multiplier {
 public:
  Multiplier(Emitter& emitter, const ir::Op& op)
      : emitter_(emitter),
        builder_(emitter.builder()),
        product_(op),
        type_(op.result()->type),
        result_(StoredTile::result_of(emitter, op)),
        lanes_(emitter.device().vector_registers().bytes / std::max(byte_size(type_.element), 4)) {}

  // A strip of b stays in the cache while all the rows go by.
  void run() {
    const auto [rows, vectors] = patch_shape();
    const int64_t width = vectors * lanes_;
    const int64_t patches_of_strip = ceil_div(type_.shape[0], rows);
    const Lookahead lookahead(emitter_, product_.op,
                              patches_of_strip * ceil_div(type_.shape[1], width));
    for_each_part(builder_, type_.shape[1], width, [&](Value* column, int64_t columns) {
      Value* strip = builder_.CreateUDiv(column, builder_.getInt64(width));
      Value* earlier = builder_.CreateMul(strip, builder_.getInt64(patches_of_strip));
      for_each_part(builder_, type_.shape[0], rows, [&](Value* row, int64_t height) {
        lookahead.prefetch(
            builder_.CreateAdd(earlier, builder_.CreateUDiv(row, builder_.getInt64(rows))));
        multiply({row, height, column, columns});
      });
    });
  }

 private:
  struct Patch {
    Value* row;
    int64_t rows;
    Value* column;
    int64_t columns;
  };

  // In rows and vectors. The registers also hold a row of b, and an element of a.
  std::pair<int64_t, int64_t> patch_shape() const {
    constexpr int64_t kLongestSide = 8;
    const int64_t registers = emitter_.device().vector_registers().count - 2;
    const int64_t rows = type_.shape[0];
    const int64_t usual = registers / 7;
    const int64_t vectors = std::min(
        {ceil_div(type_.shape[1], lanes_), kLongestSide, std::max(usual, registers / (rows + 1))});
    return {std::min({rows, registers / vectors - 1, kLongestSide}), vectors};
  }

  Value* plus(Value* start, int64_t offset) const {
    return builder_.CreateNSWAdd(start, builder_.getInt64(offset));
  }

  // The patch's columns in one row of a matrix.
  std::vector<Lanes> vectors_in(const Patch& patch, Value* row) const {
    std::vector<Lanes> vectors;
    for (int64_t first = 0; first < patch.columns; first += lanes_) {
      vectors.push_back(
          Lanes(builder_, 2)
              .along(0, row, 1)
              .along(1, plus(patch.column, first), std::min(lanes_, patch.columns - first)));
    }
    return vectors;
  }

  Value* multiply_add(Value* a, Value* b, Value* sum) const {
    const ScalarType type = type_.element;
    if (is_float(type)) return compute(emitter_, ScalarOp::Fma, type, type, {a, b, sum});
    return builder_.CreateAdd(builder_.CreateMul(a, b), sum);
  }

  Items add_terms(const Patch& patch, Value* k, Items sums) const {
    const std::vector<Lanes> row_of_b = vectors_in(patch, k);
    Items b;
    for (const Lanes& lanes : row_of_b)
      b.push_back(Elements(emitter_, lanes).vector_of(product_.b()));
    auto* sum = sums.begin();
    for (int64_t row = 0; row < patch.rows; ++row) {
      const Lanes lane = Lanes(builder_, 2).along(0, plus(patch.row, row), 1).along(1, k, 1);
      Value* a = Elements(emitter_, lane).of(product_.a());
      for (const auto [lanes, vector] : llvm::zip(row_of_b, b)) {
        *sum = multiply_add(spread(builder_, a, lanes.width), vector, *sum);
        ++sum;
      }
    }
    return sums;
  }

  void multiply(const Patch& patch) const {
    std::vector<Lanes> places;
    for (int64_t row = 0; row < patch.rows; ++row)
      llvm::append_range(places, vectors_in(patch, plus(patch.row, row)));
    Items sums;
    for (const Lanes& lanes : places)
      sums.push_back(Elements(emitter_, lanes).vector_of(product_.accumulator()));
    sums =
        fold_parts(builder_, product_.a()->type.shape[1], 1, sums,
                   [&](Value* k, int64_t, const Items& old) { return add_terms(patch, k, old); });
    for (const auto [lanes, sum] : llvm::zip(places, sums)) result_.write(lanes, sum);
  }

  Emitter& emitter_;
  Builder& builder_;
  ir::MatmulOp<const ir::Op> product_;
  const ir::Type& type_;
  StoredTile result_;
  int64_t lanes_;  // Of one register.
};

}  // namespace

void multiply_in_loops(Emitter& emitter, const ir::Op& op) { Multiplier(emitter, op).run(); }

}  // namespace tile::lower
