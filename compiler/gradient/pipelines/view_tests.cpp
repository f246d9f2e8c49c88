#include "compiler/gradient/pipelines/view_tests.h"

#include <limits>

namespace tile::gradient {
namespace {

using namespace ir;
using enum ScalarOp;
using enum ScalarType;

// The offsets of a view's first and last element, modulo a period.
struct Interval {
  Value* first;
  Value* last;
  Value* is_valid;  // Not if the view goes backwards, or on into the next period.
};

Interval interval_of(const Builder& host, const LaunchOperand& view, Value* period) {
  Value* zero = host.integer(I64, 0);
  Value* first = host(Rem, {view.offset, period});
  Interval interval{first, first, host(Ge, {first, zero})};
  for (size_t axis = 0; axis < view.extents.size(); ++axis) {
    Value* step = host(Rem, {view.strides[axis], period});
    Value* steps = host(Max, {host(Sub, {view.extents[axis], host.integer(I64, 1)}), zero});
    interval.last = host(Add, {interval.last, host(Mul, {step, steps})});
    interval.is_valid = host(And, {interval.is_valid, host(Ge, {step, zero})});
  }
  interval.is_valid = host(And, {interval.is_valid, host(Lt, {interval.last, period})});
  return interval;
}

Value* are_apart_modulo(const Builder& host, const std::vector<LaunchOperand>& views,
                        Value* period) {
  Value* apart = host.boolean(true);
  std::vector<Interval> earlier;
  for (const LaunchOperand& view : views) {
    const Interval own = interval_of(host, view, period);
    apart = host(And, {apart, own.is_valid});
    for (const Interval& other : earlier)
      apart = host(And, {apart, host(Or, {host(Lt, {own.last, other.first}),
                                          host(Lt, {other.last, own.first})})});
    earlier.push_back(own);
  }
  return apart;
}

Value* count_elements(const Builder& host, const LaunchOperand& view) {
  Value* count = host.integer(I64, 1);
  for (Value* extent : view.extents) count = host(Mul, {count, extent});
  return count;
}

}  // namespace

Value* are_apart(const Builder& host, const std::vector<LaunchOperand>& views,
                 const LaunchOperand& tensor) {
  if (views.size() < 2) return host.boolean(true);
  Value* apart =
      are_apart_modulo(host, views, host.integer(I64, std::numeric_limits<int64_t>::max()));
  for (Value* stride : tensor.strides)
    apart =
        host(Or, {apart, are_apart_modulo(host, views, host(Max, {stride, host.integer(I64, 1)}))});
  return apart;
}

Value* fill(const Builder& host, const std::vector<LaunchOperand>& views,
            const LaunchOperand& tensor) {
  Value* count = nullptr;
  for (const LaunchOperand& view : views) count = host.plus(count, count_elements(host, view));
  return host(Eq, {count, count_elements(host, tensor)});
}

}  // namespace tile::gradient
