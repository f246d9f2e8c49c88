// Each thread keeps a near-square block of the result, so it reads few operands for its products:
//
//   for each part of the depth:
//     write that part of a's columns, and of b's rows, to shared memory
//     for each step in it: result += a column of a * a row of b
#include "compiler/passes/matrix/expand_product.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "compiler/layout/rounding.h"
#include "compiler/passes/matrix/loop_steps.h"
#include "compiler/passes/matrix/staging.h"

namespace tile {
namespace {

using namespace ir;

constexpr int64_t kMostBytesOfPart = 32 << 10;

std::optional<Layout> blocked_layout(const Type& type, int threads) {
  const Shape& shape = type.shape;
  if (threads == 0 || element_count(shape) < threads) return std::nullopt;
  const auto share = [&](int64_t rows) {
    return Shape{ceil_div(shape[0], rows), ceil_div(shape[1], threads / rows)};
  };
  const auto work = [&](int64_t rows) {
    const Shape own = share(rows);
    return own[0] * own[1] + own[0] + own[1];
  };
  int64_t best = 1;
  for (int64_t rows = 2; rows <= threads; ++rows) {
    if (threads % rows == 0 && work(rows) < work(best)) best = rows;
  }
  const Shape own = share(best);
  const int64_t vector = kWidestAccess / byte_size(type.element);
  const Shape run{std::gcd(own[0], vector), std::gcd(own[1], vector)};
  return Layout::items({own[0] / run[0], own[1] / run[1]}) *
         Layout::threads({best, threads / best}) * Layout::items(run);
}

class Expander {
 public:
  Expander(Kernel& kernel, Region& region, Builder::Position product)
      : kernel_(kernel),
        region_(region),
        product_(product),
        type_(product->result()->type),
        depth_(product->operands[0]->type.shape[1]),
        part_(depth_),
        layout_(blocked_layout(type_, kernel.threads)) {
    const int64_t step_bytes = (pitch(0) + pitch(1)) * byte_size(type_.element);
    while (part_ > 1 && (depth_ % part_ != 0 || part_ * step_bytes > kMostBytesOfPart)) --part_;
  }

  void run() {
    const std::array reloads{can_load_again(0), can_load_again(1)};
    Builder before(kernel_, region_, product_);
    Op& parts = add_counted_loop(before, depth_, part_, product_->operands[2]);
    Region& part = parts.regions[0];
    // Both loads come first, so that they wait together, and before the barrier.
    std::array<Value*, 2> tiles{product_->operands[0], product_->operands[1]};
    for (const int side : {0, 1}) {
      if (reloads[side])
        tiles[side] = load_part(kernel_, part, tiles[side], 1 - side, part.arguments[0], part_);
    }
    const std::array buffers{write_part(part, 0, tiles[0]), write_part(part, 1, tiles[1])};

    Builder in_part(kernel_, part, product_->span);
    Op& steps = add_counted_loop(in_part, part_, 1, part.arguments[1]);
    part.yields.push_back(steps.result());
    steps.result()->layout = layout_;

    Region& step = steps.regions[0];
    Builder in(kernel_, step, product_->span);
    Value* a = read_line(in, buffers[0], 0);
    Value* b = read_line(in, buffers[1], 1);
    Value* sum = step.arguments[1];
    step.yields.push_back(
        is_float(type_.element)
            ? in.compute(ScalarOp::Fma, {a, b, sum})
            : in.compute(ScalarOp::Add, {in.compute(ScalarOp::Mul, {a, b}), sum}));
    parts.results = product_->results;
    parts.result()->definition = &parts;
    region_.ops.erase(product_);
  }

 private:
  // Side 0 is a, and side 1 is b. That is also the axis that each shares with the result.
  // One more vector in each line spreads a transposing write over the banks.
  int64_t pitch(int side) const {
    const int64_t vector = kWidestAccess / byte_size(type_.element);
    return round_up(type_.shape[side], vector) + vector;
  }

  bool can_load_again(int side) const {
    const Op* load = divisible_window_behind(product_->operands[side]);
    for (auto op = product_; op != region_.ops.begin();) {
      if (&*--op == load) return true;
      if (has_effects(*op)) break;
    }
    return false;
  }

  // Of the buffer's lines from `first_line` on.
  Op& access(Builder& builder, OpKind kind, int buffer, int side, Value* first_line, Value* data,
             const std::vector<Type>& results, bool may_be_outside) {
    const auto index = [&](int64_t value) { return builder.integer(kernel_.index_type, value); };
    const auto stride = [&](int64_t elements) {
      return builder.integer(ScalarType::I64, elements * byte_size(type_.element));
    };
    return builder.add(
        kind,
        {builder.convert(first_line, kernel_.index_type), index(part_), stride(pitch(side)),
         index(0), index(type_.shape[side]), stride(1), data},
        results,
        Access{buffer, {{.tile_axis = 1 - side, .bounded = may_be_outside}, {.tile_axis = side}}});
  }

  // An operand that is in registers is written whole, and all but the part falls outside.
  int write_part(Region& part, int side, Value* tile) {
    const int buffer = static_cast<int>(kernel_.buffers.size());
    kernel_.buffers.push_back(
        {"matmul's operand", type_.element, -1, {part_, pitch(side)}, product_->span});
    Builder in(kernel_, part, product_->span);
    const bool fits = tile->type.shape[1 - side] == part_;
    Value* line =
        fits ? in.integer(ScalarType::I32, 0) : in.compute(ScalarOp::Neg, {part.arguments[0]});
    access(in, OpKind::Store, buffer, side, line, in.convert(tile, type_.element), {}, !fits);
    return buffer;
  }

  Value* read_line(Builder& in, int buffer, int side) {
    Type type = type_;
    type.shape[1 - side] = 1;
    Value* line = access(in, OpKind::Load, buffer, side, in.region().arguments[0],
                         in.constant({type.element, 0}), {type}, false)
                      .result();
    if (layout_) line->layout = collapse(*layout_, Axes{1 - side});
    return in.value(OpKind::Broadcast, {line}, type_);
  }

  Kernel& kernel_;
  Region& region_;
  Builder::Position product_;
  Type type_;
  int64_t depth_;
  int64_t part_;
  std::optional<Layout> layout_;
};

}  // namespace

void expand_product(Kernel& kernel, Region& region, Builder::Position product) {
  Expander(kernel, region, product).run();
}

}  // namespace tile
