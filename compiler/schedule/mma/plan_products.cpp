// Turns each Matmul that the tensor cores can take into an Mma.
//
// A 128 x 256 result on Hopper gets two warpgroups, each with 64 rows, and so a block of 256
// threads. On an older GPU it gets eight warps, as 2 x 4 squares of 64 x 64. The threads are chosen
// here, and not later with other tiles', because the instruction dictates the accumulator's layout.
#include <algorithm>
#include <bit>
#include <numeric>

#include "compiler/analysis/resources.h"
#include "compiler/schedule/mma/operands.h"
#include "compiler/schedule/passes.h"

namespace tile {
namespace {

using namespace ir;

using enum ScalarType;

constexpr int kMostWarpgroups = 4;
// ptxas wants each wgmma to fit the registers that a thread starts with.
constexpr int kRegistersBesideAccumulators = 32;

struct ProductSite : Cursor {
  MatmulOp<Op> view() const { return MatmulOp(*op); }
  const Shape& result() const { return op->result()->type.shape; }
  int64_t k() const { return view().a()->type.shape[1]; }
  ScalarType element() const { return view().a()->type.element; }
  ScalarType b_element() const { return view().b()->type.element; }
};

Value* resized(const Builder& builder, Value* tile, const Shape& shape) {
  if (tile->type.shape == shape) return tile;
  Value* zero = builder.integer(I32, 0);
  return builder.value(OpKind::Slice, {tile, builder.constant({tile->type.element, 0}), zero, zero},
                       {tile->type.element, shape});
}

void pad_to_fragments(ScheduledKernel& kernel, const ProductSite& site) {
  const Shape& shape = site.result();
  const Shape padded{round_up(shape[0], kFragmentRows), round_up(shape[1], kFragmentColumns)};
  const int64_t k = round_up(site.k(), kFragmentKBytes / byte_size(site.element()));
  if (padded == shape && k == site.k()) return;
  kernel.remarks.push_back({site.op->span, FastPath::Padding, {}, -1, {padded[0], padded[1], k}});
  const Builder before(kernel, *site.region, site.op);
  const MatmulOp product = site.view();
  product.a() = resized(before, product.a(), {padded[0], k});
  product.b() = resized(before, product.b(), {k, padded[1]});
  product.accumulator() = resized(before, product.accumulator(), padded);
  if (padded == shape) return;
  const Builder after = Builder::after(kernel, *site.region, site.op);
  after.intercept(site.op->results[0], product.accumulator()->type,
                  [&](Value* whole) { return resized(after, whole, shape); });
}

// The f8 instructions keep fewer bits than an f32 has, so they sum one product at a time.
void add_in_registers(Kernel& kernel, const ProductSite& site) {
  Value* sum = site.view().accumulator();
  if (is_zero_tile(sum)) return;
  site.view().accumulator() = Builder(kernel, *site.region, site.op).zero(sum->type);
  const Builder after = Builder::after(kernel, *site.region, site.op);
  after.intercept(site.op->results[0], sum->type,
                  [&](Value* product) { return after(ScalarOp::Add, {sum, product}); });
}

class Planner {
 public:
  Planner(ScheduledKernel& kernel, const PassContext& context)
      : kernel_(kernel),
        arch_(*context.target.arch),
        has_assumptions_(!context.assumptions.parameters.empty()) {}

  void run() {
    for (const Cursor& cursor : find_products(kernel_.body)) {
      const Why why = why_not_tensor_cores({cursor});
      if (why) kernel_.remarks.push_back({cursor.op->span, FastPath::TensorCores, why});
      if (!why) sites_.push_back({cursor});
    }
    for (const ProductSite& site : sites_) {
      pad_to_fragments(kernel_, site);
      has_computed_left_ |= !source_load(site.view().a());
    }
    if (kernel_.threads == 0 && !sites_.empty()) kernel_.threads = pick_threads();
    for (const ProductSite& site : sites_) plan(site);
  }

 private:
  Why why_not_tensor_cores(const ProductSite& site) const {
    if (!arch_.has(kMma)) return {Obstacle::OldDevice};
    const ScalarType type = site.element();
    if (type == F32 && !site.op->get<Product>().tf32) return {Obstacle::NeedsTf32};
    if (is_float(type) ? type == F64 : type != I8 && type != U8) return {Obstacle::ElementType};
    if (kernel_.threads % kWarpSize != 0) return {Obstacle::PartialWarps};
    const bool whole = site.result()[0] % kFragmentRows == 0 &&
                       site.result()[1] % kFragmentColumns == 0 &&
                       site.k() * byte_size(type) % kFragmentKBytes == 0;
    const bool small = element_count(site.result()) * site.k() < arch_.heuristics.least_work_to_pad;
    return {!whole && small ? Obstacle::SmallTiles : Obstacle::None};
  }

  // Warpgroups share out rows as far as those go, and then columns.
  static int warpgroups_down(const ProductSite& site, int64_t groups) {
    return static_cast<int>(std::gcd(site.result()[0] / kWarpgroupRows, groups));
  }

  // A share of a right operand whose rows are contiguous is made of whole panels.
  int64_t step_of_share(const ProductSite& site) const {
    const bool is_k_major =
        byte_size(site.element()) != 2 || is_defined_by(site.view().b(), OpKind::Permute);
    return is_k_major ? arch_.heuristics.least_columns_of_warpgroup : SharedTile::kWidestPanel / 2;
  }

  Why why_not_wgmma(const ProductSite& site, int64_t groups) const {
    if (!arch_.has(kWgmma)) return {Obstacle::OldDevice};
    if (is_signed(site.element()) != is_signed(site.b_element()) && !arch_.has_mixed_sign_wgmma())
      return {Obstacle::MixedSigns};
    if (site.result()[0] % kWarpgroupRows != 0) return {Obstacle::WarpgroupRows, kWarpgroupRows};
    if (groups == 0 || groups > kMostWarpgroups) return {Obstacle::WarpgroupCount};
    const int64_t across = groups / warpgroups_down(site, groups);
    const int64_t columns = site.result()[1] / across;
    // The integer instructions come in fewer widths.
    const int64_t step = across > 1                                  ? step_of_share(site)
                         : is_float(site.element()) || columns <= 32 ? 8
                                                                     : 16;
    if (site.result()[1] % (step * across) != 0 || columns > kMaxWarpgroupColumns)
      return {Obstacle::WarpgroupColumns, step};
    const int registers = registers_for_threads((groups + 1) * kWarpgroupSize);  // With a producer.
    return {columns / 2 + kRegistersBesideAccumulators > registers ? Obstacle::Registers
                                                                   : Obstacle::None};
  }

  int pick_threads() const {
    int64_t row_blocks = 0;
    int64_t tallest = 0;
    int64_t largest = 0;
    for (const ProductSite& site : sites_) {
      row_blocks = std::gcd(row_blocks, site.result()[0] / kWarpgroupRows);
      tallest = std::max(tallest, site.result()[0] / kWarpgroupRows);
      largest = std::max(largest, element_count(site.result()));
    }
    // The accumulators of many products need all the warpgroups that the tallest can take.
    for (const int64_t blocks : {sites_.size() > 2 ? tallest : 0, row_blocks}) {
      const int64_t down = blocks <= 3 ? blocks : std::gcd(blocks, 2);
      for (int64_t groups = down; groups > 0 && groups <= kMostWarpgroups; groups += down) {
        if (std::ranges::all_of(
                sites_, [&](const ProductSite& site) { return !why_not_wgmma(site, groups); }))
          return static_cast<int>(groups) * kWarpgroupSize;
      }
    }

    // Up to eight warps each have all the registers that a thread can, so operands that pass
    // through registers may as well have more warps.
    const bool needs_registers =
        !has_assumptions_ || std::ranges::any_of(sites_, [](const ProductSite& site) {
          return !std::ranges::all_of(site.view().factors(), source_load) ||
                 is_float8(site.element());
        });
    const int64_t wanted = ceil_div(largest, arch_.heuristics.accumulators_of_warp);
    const int64_t warps =
        std::clamp<int64_t>(wanted, needs_registers && wanted > 2 ? 8 : 4, kMaxThreads / kWarpSize);
    return kWarpSize * static_cast<int>(std::bit_ceil<uint64_t>(warps));
  }

  // As many warps as can work, in the grid that reads the least. A product whose left operand is in
  // registers would need it in every column of warps, so it gets rows.
  void arrange_warps(const Shape& shape, MmaPlan& plan) const {
    const int warps = kernel_.threads / kWarpSize;
    std::pair<int, int64_t> best;
    for (int rows = 1; rows <= warps; ++rows) {
      for (int columns = 1; rows * columns <= warps; ++columns) {
        if (warps % (rows * columns) != 0 || shape[0] % (rows * kFragmentRows) != 0 ||
            shape[1] % (columns * kFragmentColumns) != 0)
          continue;
        const std::pair<int, int64_t> merit{
            rows * columns, has_computed_left_ ? rows : -(shape[0] / rows + shape[1] / columns)};
        if (merit <= best) continue;
        best = merit;
        plan.unit_rows = rows;
        plan.unit_columns = columns;
      }
    }
  }

  void plan(const ProductSite& site) {
    const int groups = kernel_.threads % kWarpgroupSize == 0 ? kernel_.threads / kWarpgroupSize : 0;
    const Why why = why_not_wgmma(site, groups);
    if (arch_.has(kTma)) kernel_.remarks.push_back({site.op->span, FastPath::Wgmma, why});
    MmaPlan plan{.unit = why ? MatrixUnit::Warp : MatrixUnit::Warpgroup, .k = site.k()};
    if (why) {
      arrange_warps(site.result(), plan);
    } else {
      plan.unit_rows = warpgroups_down(site, groups);
      plan.unit_columns = groups / plan.unit_rows;
    }
    if (why && is_float8(site.element()) && !arch_.has(kFloat8Mma)) {
      for (Value*& factor : site.view().factors())
        factor = Builder(kernel_, *site.region, site.op).convert(factor, F16);
    }
    if (is_float8(site.element())) add_in_registers(kernel_, site);
    plan.element = site.element();
    plan.b_element = site.b_element();
    site.op->kind = OpKind::Mma;
    site.op->attribute = {};
    edit_plan(*site.op).choice = plan;
  }

  ScheduledKernel& kernel_;
  const Arch& arch_;
  bool has_assumptions_;
  std::vector<ProductSite> sites_;
  bool has_computed_left_ = false;
};

}  // namespace

void plan_products(ScheduledKernel& kernel, const PassContext& context) {
  Planner(kernel, context).run();
}

}  // namespace tile
