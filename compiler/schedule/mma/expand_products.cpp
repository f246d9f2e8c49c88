// Each thread keeps a near-square block of the result, so it reads few operands for its products:
//
//   for each part of K:
//     write that part of a's columns, and of b's rows, to shared memory
//     for each step in it: result += a column of a * a row of b

#include <algorithm>
#include <array>
#include <numeric>

#include <bit>
#include "compiler/layout/rounding.h"
#include "compiler/schedule/mma/operands.h"
#include "compiler/schedule/passes.h"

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

// 0 for small products, which leave the choice to the kernel's other tiles.
int pick_threads(const std::vector<Cursor>& products, const Heuristics& heuristics) {
  constexpr int kMostThreadsWithAllRegisters = 256;
  int64_t largest = 0;
  for (const Cursor& product : products)
    largest = std::max(largest, element_count(product.op->result()->type.shape));
  const int64_t wanted = ceil_div(largest, heuristics.accumulators_of_plain_thread);
  const auto threads =
      static_cast<int>(std::bit_ceil<uint64_t>(std::min<int64_t>(wanted, kMaxThreads)));
  // Half as many can each have twice the registers, and need few more beside the accumulators.
  if (threads == 2 * kMostThreadsWithAllRegisters) return kMostThreadsWithAllRegisters;
  return threads < kWarpgroupSize ? 0 : threads;
}

class Expander {
 public:
  Expander(Kernel& kernel, Region& region, Position product)
      : kernel_(kernel),
        region_(region),
        product_(product),
        type_(product->result()->type),
        k_(MatmulOp(*product).a()->type.shape[1]),
        part_(k_),
        layout_(blocked_layout(type_, kernel.threads)) {
    const int64_t step_bytes = (pitch(0) + pitch(1)) * byte_size(type_.element);
    while (part_ > 1 && (k_ % part_ != 0 || part_ * step_bytes > kMostBytesOfPart)) --part_;
  }

  void run() {
    const MatmulOp product(*product_);
    const std::array reloads{can_load_again(0), can_load_again(1)};
    Builder out(kernel_, region_, product_);
    const auto bounds = [&](int64_t stop, int64_t step) {
      return Values{out.integer(ScalarType::I32, 0), out.integer(ScalarType::I32, stop),
                    out.integer(ScalarType::I32, step)};
    };
    Op& parts = out.loop(bounds(k_, part_), {product.accumulator()}, [&](const Values& part) {
      // Both loads come first, so that they wait together, and before the barrier.
      std::array<Value*, 2> tiles{product.a(), product.b()};
      for (const int side : {0, 1}) {
        if (reloads[side]) tiles[side] = load_part(out, tiles[side], 1 - side, part[0], part_);
      }
      const std::array buffers{write_part(out.region(), 0, tiles[0]),
                               write_part(out.region(), 1, tiles[1])};
      const Op& steps = out.loop(bounds(part_, 1), {part[1]}, [&](const Values& step) {
        Value* a = read_line(out, buffers[0], 0);
        Value* b = read_line(out, buffers[1], 1);
        return Values{is_float(type_.element)
                          ? out(ScalarOp::Fma, {a, b, step[1]})
                          : out(ScalarOp::Add, {out(ScalarOp::Mul, {a, b}), step[1]})};
      });
      steps.result()->layout = layout_;
      return steps.results;
    });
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
    const Op* load = splittable_load(MatmulOp(*product_).factors()[side]);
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
    Value* line = fits ? in.integer(ScalarType::I32, 0) : in(ScalarOp::Neg, {part.arguments[0]});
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
  Position product_;
  Type type_;
  int64_t k_;
  int64_t part_;
  std::optional<Layout> layout_;
};

}  // namespace

void expand_products(ScheduledKernel& kernel, const PassContext& context) {
  const std::vector<Cursor> products = find_products(kernel.body);
  if (products.empty()) return;
  if (kernel.threads == 0) kernel.threads = pick_threads(products, context.heuristics());
  for (const Cursor& product : products) Expander(kernel, *product.region, product.op).run();
  remove_dead_code(kernel, context);
}

}  // namespace tile
