#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "compiler/ir/query.h"
#include "compiler/layout/rounding.h"
#include "compiler/passes/matrix/expand_product.h"
#include "compiler/passes/matrix/fragments.h"
#include "compiler/passes/matrix/matrix_passes.h"
#include "compiler/passes/matrix/staging.h"

namespace tile {
namespace {

using namespace ir;
using enum ScalarType;
using Position = Builder::Position;

// Below this many multiplications, padding to whole fragments costs more than it saves.
constexpr int64_t kLeastWorkToPad = 4096;
constexpr int64_t kAccumulatorsOfWarp = 64 * 64;
constexpr int64_t kAccumulatorsOfPlainThread = 64;
constexpr int kMostThreadsWithAllRegisters = 256;
constexpr int kMostWarpgroups = 4;
// ptxas wants each wgmma to fit the registers that a thread starts with.
constexpr int kRegistersBesideAccumulators = 32;

struct Spot {
  Region* region;
  Position op;

  const Shape& result() const { return op->result()->type.shape; }
  int64_t depth() const { return op->operands[0]->type.shape[1]; }
  ScalarType element() const { return op->operands[0]->type.element; }
  ScalarType b_element() const { return op->operands[1]->type.element; }
  Product& product() const { return std::get<Product>(op->attribute); }
};

void collect(Region& region, std::vector<Spot>& spots) {
  for (auto op = region.ops.begin(); op != region.ops.end(); ++op) {
    if (op->kind == OpKind::Matmul) spots.push_back({&region, op});
    for (Region& inner : op->regions) collect(inner, spots);
  }
}

// `x + matmul(a, b)` becomes `matmul(a, b, x)`.
void fold_sums(Region& region, const std::unordered_map<const Value*, int>& uses) {
  std::unordered_map<const Value*, const Op*> products;
  for (Op& op : region.ops) {
    for (Region& inner : op.regions) fold_sums(inner, uses);
    if (op.kind == OpKind::Matmul && is_zero_tile(op.operands[2]) && uses.at(op.result()) == 1)
      products[op.result()] = &op;
    if (op.kind != OpKind::Compute || op.get<ScalarOp>() != ScalarOp::Add) continue;
    const size_t side = products.contains(op.operands[1]) ? 1 : 0;
    Value* addend = op.operands[1 - side];
    if (!products.contains(op.operands[side]) || !addend->type.is_tile() || op.result()->layout)
      continue;
    const Op& product = *products.at(op.operands[side]);
    op.kind = OpKind::Matmul;
    op.operands = {product.operands[0], product.operands[1], addend};
    op.attribute = product.attribute;
  }
}

// The op takes a new result, and `finish` makes the old one from it.
template <class Finish>
void redirect_result(Kernel& kernel, const Spot& spot, Type type, const Finish& finish) {
  Value* wanted = std::exchange(spot.op->results[0], kernel.new_value(std::move(type)));
  spot.op->result()->definition = &*spot.op;
  Builder after(kernel, *spot.region, std::next(spot.op));
  after.set_span(spot.op->span);
  Op& last = *finish(after, spot.op->result())->definition;
  last.results = {wanted};
  wanted->definition = &last;
}

Value* resized(Builder& builder, Value* tile, const Shape& shape) {
  if (tile->type.shape == shape) return tile;
  Value* zero = builder.integer(I32, 0);
  return builder.value(OpKind::Slice, {tile, builder.constant({tile->type.element, 0}), zero, zero},
                       {tile->type.element, shape});
}

void pad_to_fragments(Kernel& kernel, const Spot& spot) {
  const Shape& shape = spot.result();
  const Shape padded{round_up(shape[0], kFragmentRows), round_up(shape[1], kFragmentColumns)};
  const int64_t depth = round_up(spot.depth(), kDepthBytes / byte_size(spot.element()));
  if (padded == shape && depth == spot.depth()) return;
  kernel.remarks.emplace_back(
      spot.op->span, fmt::format("matmul: padded to {} x {} x {}", padded[0], padded[1], depth));
  Builder before(kernel, *spot.region, spot.op);
  Values& operands = spot.op->operands;
  operands = {resized(before, operands[0], {padded[0], depth}),
              resized(before, operands[1], {depth, padded[1]}),
              resized(before, operands[2], padded)};
  if (padded == shape) return;
  redirect_result(kernel, spot, {operands[2]->type.element, padded},
                  [&](Builder& after, Value* whole) { return resized(after, whole, shape); });
}

// The f8 instructions keep fewer bits than an f32 has, so they sum one product at a time.
void add_in_registers(Kernel& kernel, const Spot& spot) {
  Value* sum = spot.op->operands[2];
  if (is_zero_tile(sum)) return;
  Builder before(kernel, *spot.region, spot.op);
  spot.op->operands[2] = before.value(OpKind::Splat, {before.constant({F32, 0})}, sum->type);
  redirect_result(kernel, spot, sum->type, [&](Builder& after, Value* product) {
    return after.compute(ScalarOp::Add, {sum, product});
  });
}

class Planner {
 public:
  Planner(Kernel& kernel, const PassContext& context)
      : kernel_(kernel),
        arch_(context.target.arch),
        has_assumptions_(!context.assumptions.parameters.empty()) {}

  void run(const std::vector<Spot>& spots) {
    std::vector<Spot> plain;
    for (const Spot& spot : spots) {
      const std::string why = why_plain(spot);
      (why.empty() ? fast_ : plain).push_back(spot);
      if (!why.empty()) remark(spot, "without tensor cores, because " + why);
    }
    for (const Spot& spot : fast_) {
      pad_to_fragments(kernel_, spot);
      chained_ |= !window_behind(spot.op->operands[0]);
    }
    if (kernel_.threads == 0) kernel_.threads = pick_threads(plain);
    for (const Spot& spot : fast_) plan(spot);
    for (const Spot& spot : plain) expand_product(kernel_, *spot.region, spot.op);
  }

 private:
  void remark(const Spot& spot, const std::string& text) {
    kernel_.remarks.emplace_back(spot.op->span, "matmul: " + text);
  }

  std::string why_plain(const Spot& spot) const {
    if (arch_ == nullptr || !arch_->has(kMma)) return "they are used from sm_80 on";
    const ScalarType type = spot.element();
    if (type == F32 && !spot.product().tf32) return "f32 needs `precision = tf32` for them";
    const bool taken = is_float(type) ? type != F64 : type == I8 || type == U8;
    if (!taken) return fmt::format("they do not take {}", name_of(type));
    if (kernel_.threads % kWarpSize != 0) return "the block's threads are not whole warps";
    const bool whole = spot.result()[0] % kFragmentRows == 0 &&
                       spot.result()[1] % kFragmentColumns == 0 &&
                       spot.depth() * byte_size(type) % kDepthBytes == 0;
    const bool small = element_count(spot.result()) * spot.depth() < kLeastWorkToPad;
    return !whole && small ? "the tiles are too small" : "";
  }

  bool suits_warpgroups(const Spot& spot, int64_t groups) const {
    const int64_t columns = spot.result()[1];
    // The integer instructions come in fewer widths.
    const int step = is_float(spot.element()) || columns <= 32 ? 8 : 16;
    const bool mixes_signs = is_signed(spot.element()) != is_signed(spot.b_element());
    if (mixes_signs && !arch_->has_mixed_sign_wgmma()) return false;
    return arch_->has(kWgmma) && groups > 0 && groups <= kMostWarpgroups &&
           spot.result()[0] % (groups * kWarpgroupRows) == 0 && columns % step == 0 &&
           columns <= kMostWarpgroupColumns &&
           columns / 2 + kRegistersBesideAccumulators <=
               registers_with_producer(groups * kWarpgroupSize);
  }

  int pick_threads(const std::vector<Spot>& plain) const {
    int64_t row_blocks = 0;
    int64_t largest = 0;
    for (const Spot& spot : fast_.empty() ? plain : fast_) {
      row_blocks = std::gcd(row_blocks, spot.result()[0] / kWarpgroupRows);
      largest = std::max(largest, element_count(spot.result()));
    }
    const auto power_of_two = [](int64_t count, int64_t most) {
      return static_cast<int>(std::bit_ceil(static_cast<uint64_t>(std::min(count, most))));
    };
    if (fast_.empty()) {
      // Small products leave the choice to the kernel's other tiles.
      const int threads = power_of_two(ceil_div(largest, kAccumulatorsOfPlainThread), kMaxThreads);
      // Half as many can each have twice the registers, and need few more beside the accumulators.
      if (threads == 2 * kMostThreadsWithAllRegisters) return kMostThreadsWithAllRegisters;
      return threads < kWarpgroupSize ? 0 : threads;
    }
    const int64_t groups = row_blocks <= 3 ? row_blocks : std::gcd(row_blocks, 2);
    if (std::ranges::all_of(fast_,
                            [&](const Spot& spot) { return suits_warpgroups(spot, groups); }))
      return static_cast<int>(groups) * kWarpgroupSize;
    // Up to eight warps each have all the registers that a thread can, so operands that pass
    // through registers may as well have more warps.
    const bool crowded = !has_assumptions_ || std::ranges::any_of(fast_, [](const Spot& spot) {
      return !window_behind(spot.op->operands[0]) || !window_behind(spot.op->operands[1]) ||
             is_float8(spot.element());
    });
    const int64_t warps = ceil_div(largest, kAccumulatorsOfWarp);
    const int64_t least = crowded && warps > 2 ? 8 : 4;
    return kWarpSize * power_of_two(std::max(warps, least), kMaxThreads / kWarpSize);
  }

  // As many warps as can work, in the grid that reads the least. A product whose left operand is in
  // registers would need it in every column of warps, so it gets rows.
  void arrange_warps(const Spot& spot) const {
    const int warps = kernel_.threads / kWarpSize;
    const Shape& shape = spot.result();
    std::pair<int, int64_t> best;
    for (int rows = 1; rows <= warps; ++rows) {
      for (int columns = 1; rows * columns <= warps; ++columns) {
        if (warps % (rows * columns) != 0 || shape[0] % (rows * kFragmentRows) != 0 ||
            shape[1] % (columns * kFragmentColumns) != 0)
          continue;
        const std::pair<int, int64_t> merit{
            rows * columns, chained_ ? rows : -(shape[0] / rows + shape[1] / columns)};
        if (merit <= best) continue;
        best = merit;
        spot.product().unit_rows = rows;
        spot.product().unit_columns = columns;
      }
    }
  }

  void plan(const Spot& spot) {
    Product& product = spot.product();
    const int groups = kernel_.threads % kWarpgroupSize == 0 ? kernel_.threads / kWarpgroupSize : 0;
    if (suits_warpgroups(spot, groups)) {
      product.unit = MatrixUnit::Warpgroup;
      product.unit_rows = groups;
      remark(spot, fmt::format("wgmma, {} rows for each of {} warpgroups",
                               spot.result()[0] / groups, groups));

    } else {
      product.unit = MatrixUnit::Warp;
      arrange_warps(spot);
      remark(spot,
             fmt::format("mma.sync, in {} x {} warps{}", product.unit_rows, product.unit_columns,
                         arch_->has(kWgmma)
                             ? "; wgmma needs 64 rows for each 128 threads, and at most 256 "
                               "columns, or fewer with more than 256 threads"
                             : ""));
      if (is_float8(spot.element()) && !arch_->has(kFloat8Mma)) {
        Builder before(kernel_, *spot.region, spot.op);
        for (Value*& operand : std::span(spot.op->operands).first(2))
          operand = before.convert(operand, F16);
      }
    }
    if (is_float8(spot.element())) add_in_registers(kernel_, spot);
    product.element = spot.element();
    product.b_element = spot.b_element();
    product.depth = spot.depth();
  }

  Kernel& kernel_;
  const Arch* arch_;
  bool has_assumptions_;
  std::vector<Spot> fast_;
  bool chained_ = false;
};

}  // namespace

void plan_products(Kernel& kernel, const PassContext& context) {
  std::vector<Spot> spots;
  collect(kernel.body, spots);
  if (spots.empty()) return;
  fold_sums(kernel.body, count_uses(kernel));
  remove_dead_code(kernel, context);
  spots.clear();
  collect(kernel.body, spots);
  Planner(kernel, context).run(spots);
  remove_dead_code(kernel, context);
}

}  // namespace tile
