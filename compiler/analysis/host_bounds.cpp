#include "compiler/analysis/host_bounds.h"

#include <algorithm>

#include "compiler/analysis/affine.h"
#include "compiler/analysis/host_values.h"

namespace tile {
namespace {

using namespace ir;
using enum ScalarOp;
using enum ScalarType;

constexpr int kMaxDepth = 32;
constexpr int64_t kMostIterations = 1 << 20;
// It stands for any 64-bit value: nothing so large can be allocated, and sums of it do not wrap.
constexpr int64_t kBeyondMemory = int64_t{1} << 46;

}  // namespace

HostBounds::Interval HostBounds::of(const Value* value) {
  if (known_.contains(value)) return known_.at(value);
  ++depth_;
  const Interval found = depth_ > kMaxDepth ? whole_range(value->type.element) : derive(value);
  --depth_;
  return known_[value] = found;
}

Value* HostBounds::most_iterations(const Op& loop) {
  if (loop.kind != OpKind::For) return nullptr;
  Value* count = out_(Max, {most(ForOp(loop).stop()), out_.integer(I64, 0)});
  return constant_int(count) >= kMostIterations ? nullptr : count;
}

HostBounds::Interval HostBounds::whole_range(ScalarType type) const {
  if (byte_size(type) == 8)
    return {out_.integer(I64, -kBeyondMemory), out_.integer(I64, kBeyondMemory)};
  return {out_.convert(out_.constant(Scalar::lowest(type)), I64),
          out_.convert(out_.constant(Scalar::highest(type)), I64)};
}

HostBounds::Interval HostBounds::below(const Value* count) {
  Value* zero = out_.integer(I64, 0);
  return {zero, out_(Max, {out_(Sub, {most(count), out_.integer(I64, 1)}), zero})};
}

HostBounds::Interval HostBounds::derive(const Value* value) {
  const ScalarType type = value->type.element;
  const Op* op = value->definition;
  if (host_can_compute(value)) {
    Value* exact = out_.convert(copy_for_host(out_, value, copies_), I64);
    return {exact, exact};
  }
  if (op == nullptr) {
    const Op& owner = *nesting_.of(value).owner;
    const bool counts = owner.kind == OpKind::For && ForOp(owner).index() == value;
    return counts ? below(ForOp(owner).stop()) : whole_range(type);
  }
  if (op->kind == OpKind::Tid) {
    const Values& grid = grid_of(out_.kernel()).operands;
    return axis_of(*op) < std::ssize(grid) ? below(grid[axis_of(*op)]) : whole_range(type);
  }

  if (op->kind == OpKind::ThreadIndex && out_.kernel().threads > 0)
    return {out_.integer(I64, 0), out_.integer(I64, out_.kernel().threads - 1)};

  const Interval all = whole_range(type);
  const auto exact = op->kind == OpKind::Compute ? of_arithmetic(*op) : std::nullopt;
  if (!exact || byte_size(type) == 8) return exact.value_or(all);
  Value* fits = out_(And, {out_(Ge, {exact->low, all.low}), out_(Le, {exact->high, all.high})});
  return {out_(Select, {fits, exact->low, all.low}), out_(Select, {fits, exact->high, all.high})};
}

std::optional<HostBounds::Interval> HostBounds::of_arithmetic(const Op& op) {
  const ScalarOp kind = op.get<ScalarOp>();
  const Value* left = op.operands[kind == Select ? 1 : 0];
  const Value* right = op.operands.back();
  if (!is_integer(left->type.element) || !is_integer(op.result()->type.element))
    return std::nullopt;
  const Interval a = of(left);
  const Interval b = of(right);
  switch (kind) {
    case Convert:
      return a;
    case Add:
    case Min:
    case Max:
      return Interval{out_(kind, {a.low, b.low}), out_(kind, {a.high, b.high})};
    case Sub:
      return Interval{out_(Sub, {a.low, b.high}), out_(Sub, {a.high, b.low})};
    case Select:
      return Interval{out_(Min, {a.low, b.low}), out_(Max, {a.high, b.high})};
    case Rem:
      if (small_constant(right).value_or(0) <= 0) return std::nullopt;
      return Interval{out_(Neg, {b.high}), b.high};
    case Mul:
    case Div:
      if (small_constant(right).value_or(0) <= 0 || (kind == Mul && right->type.element == U64))
        return std::nullopt;
      return Interval{out_(kind, {a.low, b.low}), out_(kind, {a.high, b.high})};
    default:
      return std::nullopt;
  }
}

Value* saturating_product(const Builder& out, Value* a, Value* b) {
  if (constant_int(a) == 1) return b;
  Value* one = out.integer(I64, 1);
  Value* enough = out(Add, {out(Div, {out.integer(I64, kBeyondMemory), out(Max, {b, one})}), one});
  return out(Mul, {out(Min, {a, enough}), b});
}

Value* bytes_of(const Builder& out, ScalarType element, const Values& extents) {
  Value* bytes = out.integer(I64, byte_size(element));
  for (Value* extent : extents) bytes = saturating_product(out, bytes, out.convert(extent, I64));
  return bytes;
}

}  // namespace tile
