#include "compiler/layout/thread_sum.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

namespace tile {
namespace {

int64_t floor_divide(int64_t a, int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }
int64_t ceil_divide(int64_t a, int64_t b) { return -floor_divide(-a, b); }

std::pair<ThreadTerm, ThreadTerm> split_term(const ThreadTerm& term, int64_t low_radix) {
  return {{term.divisor, low_radix, term.coefficient},
          {term.divisor * low_radix, term.radix / low_radix, term.coefficient * low_radix}};
}

ThreadSum divided(std::vector<ThreadTerm> terms, int64_t factor) {
  for (ThreadTerm& term : terms) term.coefficient /= factor;
  return ThreadSum(std::move(terms));
}

}  // namespace

ThreadSum::ThreadSum(std::vector<ThreadTerm> terms) {
  std::ranges::sort(terms, {}, &ThreadTerm::divisor);
  for (const ThreadTerm& term : terms) {
    if (term.radix == 1 || term.coefficient == 0) continue;
    ThreadTerm* last = terms_.empty() ? nullptr : &terms_.back();
    if (last && last->divisor * last->radix == term.divisor &&
        last->coefficient * last->radix == term.coefficient) {
      last->radix *= term.radix;
    } else {
      terms_.push_back(term);
    }
  }
}

ThreadSum ThreadSum::along(const Layout& layout, int axis) {
  std::vector<ThreadTerm> terms;
  for (const Digit& digit : layout.digits()) {
    if (digit.owner != Owner::Thread || digit.axis != axis) continue;
    terms.push_back({digit.stride, digit.size, digit.weight});
  }
  return ThreadSum(std::move(terms));
}

ThreadSum ThreadSum::copy_number(const Layout& layout, int block_threads) {
  int64_t count = layout.thread_count();
  std::vector<ThreadTerm> terms = {{count, block_threads / count, count}};
  for (const Digit& digit : layout.digits()) {
    if (digit.axis < 0) terms.push_back({digit.stride, digit.size, digit.stride});
  }
  return ThreadSum(std::move(terms));
}

int64_t ThreadSum::at(int64_t thread) const {
  int64_t sum = 0;
  for (const ThreadTerm& term : terms_)
    sum += thread / term.divisor % term.radix * term.coefficient;
  return sum;
}

PerLane<int64_t> ThreadSum::in_first_warp() const {
  PerLane<int64_t> values;
  for (int lane = 0; lane < kWarpSize; ++lane) values[lane] = at(lane);
  return values;
}

int64_t ThreadSum::min() const {
  int64_t sum = 0;
  for (const ThreadTerm& term : terms_) {
    if (term.coefficient < 0) sum += (term.radix - 1) * term.coefficient;
  }
  return sum;
}

int64_t ThreadSum::max() const {
  int64_t sum = 0;
  for (const ThreadTerm& term : terms_) {
    if (term.coefficient > 0) sum += (term.radix - 1) * term.coefficient;
  }
  return sum;
}

int64_t ThreadSum::common_factor() const {
  int64_t factor = 0;
  for (const ThreadTerm& term : terms_) factor = std::gcd(factor, term.coefficient);
  return factor;
}

void ThreadSum::add(const ThreadSum& other, int64_t scale) {
  if (other.is_zero()) return;
  for (const ThreadTerm& term : other.terms_) {
    terms_.push_back({term.divisor, term.radix, term.coefficient * scale});
  }
  *this = ThreadSum(std::move(terms_));
}

std::optional<WarpSplit> split_at_warp(const ThreadSum& sum, int block_threads) {
  if (block_threads <= kWarpSize) return WarpSplit{sum, {}};
  if (block_threads % kWarpSize != 0) return std::nullopt;
  std::vector<ThreadTerm> lane;
  std::vector<ThreadTerm> warp;
  for (const ThreadTerm& term : sum.terms()) {
    int64_t period = term.divisor * term.radix;
    if (kWarpSize % period == 0) {
      lane.push_back(term);
    } else if (term.divisor % kWarpSize == 0) {
      warp.push_back(term);
    } else if (kWarpSize % term.divisor == 0 && period % kWarpSize == 0) {
      auto [low, high] = split_term(term, kWarpSize / term.divisor);
      lane.push_back(low);
      warp.push_back(high);
    } else {
      return std::nullopt;
    }
  }
  return WarpSplit{ThreadSum(std::move(lane)), ThreadSum(std::move(warp))};
}

Index Index::along(const Layout& layout, int axis) {
  Index index{ThreadSum::along(layout, axis), std::vector<int64_t>(layout.item_count())};
  for (const Digit& digit : layout.digits()) {
    if (digit.owner != Owner::Item || digit.axis != axis) continue;
    for (int64_t i = 0; i < std::ssize(index.item); ++i) {
      index.item[i] += i / digit.stride % digit.size * digit.weight;
    }
  }
  return index;
}

int64_t Index::min() const { return thread.min() + std::ranges::min(item); }
int64_t Index::max() const { return thread.max() + std::ranges::max(item); }

void Index::add(const Index& other, int64_t scale) {
  thread.add(other.thread, scale);
  for (size_t i = 0; i < item.size(); ++i) item[i] += other.item[i] * scale;
}

void Index::add(int64_t constant) {
  for (int64_t& value : item) value += constant;
}

std::optional<std::pair<Index, Index>> split_at(const Index& index, int64_t radix) {
  std::vector<ThreadTerm> low_terms;
  std::vector<ThreadTerm> high_terms;
  for (const ThreadTerm& term : index.thread.terms()) {
    int64_t steps_below = radix / std::gcd(radix, term.coefficient);
    if (term.radix % steps_below != 0) steps_below = term.radix;
    auto [low, high] = split_term(term, steps_below);
    low_terms.push_back(low);
    high_terms.push_back(high);
  }
  Index low{ThreadSum(std::move(low_terms)), {}};
  int64_t least = low.thread.min();
  int64_t most = low.thread.max();
  if (most - least >= radix) return std::nullopt;
  Index high{divided(std::move(high_terms), radix), {}};
  for (int64_t value : index.item) {
    high.item.push_back(floor_divide(value, radix));
    low.item.push_back(value - high.item.back() * radix);
    if (low.item.back() + least < 0 || low.item.back() + most >= radix) return std::nullopt;
  }
  return std::pair(std::move(low), std::move(high));
}

bool admits(const Guard& guard, int64_t thread) {
  return std::ranges::all_of(guard, [&](const ThreadRange& range) {
    int64_t value = range.sum.at(thread);
    return range.low <= value && value < range.high;
  });
}

std::vector<Bound> bounds_of(const Layout& layout, const Shape& shape) {
  std::vector<Bound> bounds;
  Shape covered = layout.shape();
  for (int axis = 0; axis < layout.rank(); ++axis) {
    if (covered[axis] > shape[axis]) bounds.push_back({Index::along(layout, axis), 0, shape[axis]});
  }
  return bounds;
}

std::optional<Guard> guard_for(const std::vector<Bound>& bounds, size_t item) {
  Guard guard;
  for (const Bound& bound : bounds) {
    const ThreadSum& sum = bound.index.thread;
    int64_t low = std::max(bound.low - bound.index.item[item], sum.min());
    int64_t high = std::min(bound.high - bound.index.item[item], sum.max() + 1);
    if (low >= high) return std::nullopt;
    if (low == sum.min() && high == sum.max() + 1) continue;
    int64_t factor = sum.common_factor();
    guard.push_back(
        {divided(sum.terms(), factor), ceil_divide(low, factor), ceil_divide(high, factor)});
    if (guard.back().low >= guard.back().high) return std::nullopt;
  }
  return guard;
}

}  // namespace tile
