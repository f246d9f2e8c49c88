// Integers that depend on the thread and the item: coordinates, addresses and their bounds.
//
// In `threads(32) * items(4)`, the coordinate is the ThreadSum 4 * (thread % 32) plus the table
// {0, 1, 2, 3} of items. Generated code computes the sum once; the table becomes immediates.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "compiler/arch/arch.h"
#include "compiler/layout/layout.h"

namespace tile {

template <typename T>
using PerLane = std::array<T, kWarpSize>;

// (thread / divisor) % radix * coefficient
struct ThreadTerm {
  int64_t divisor;
  int64_t radix;
  int64_t coefficient;
  bool operator==(const ThreadTerm&) const = default;
};

class ThreadSum {
 public:
  ThreadSum() = default;
  explicit ThreadSum(std::vector<ThreadTerm> terms);
  // The thread's share of a coordinate.
  static ThreadSum along(const Layout& layout, int axis);
  // Zero only in the lowest of the threads that hold the same elements.
  static ThreadSum copy_number(const Layout& layout, int block_threads);

  // By rising divisor, and merged where they can be, so that == compares the functions.
  const std::vector<ThreadTerm>& terms() const { return terms_; }
  bool is_zero() const { return terms_.empty(); }
  int64_t at(int64_t thread) const;
  PerLane<int64_t> in_first_warp() const;
  int64_t min() const;
  int64_t max() const;
  int64_t common_factor() const;  // 0 if there are no terms.

  void add(const ThreadSum& other, int64_t scale);
  bool operator==(const ThreadSum&) const = default;

 private:
  std::vector<ThreadTerm> terms_;
};

struct WarpSplit {
  ThreadSum lane;
  ThreadSum warp;
};

// Nothing if warps cut a term unevenly, or the last of several warps is short.
std::optional<WarpSplit> split_at_warp(const ThreadSum& sum, int block_threads);

// thread.at(t) + item[i]
struct Index {
  ThreadSum thread;
  std::vector<int64_t> item;

  static Index zero(int64_t items) { return {{}, std::vector<int64_t>(items)}; }
  static Index along(const Layout& layout, int axis);
  int64_t min() const;
  int64_t max() const;
  void add(const Index& other, int64_t scale);
  void add(int64_t constant);
};

// {index % radix, index / radix}, rounding down, if no carry makes them something else than
// Indexes.
std::optional<std::pair<Index, Index>> split_at(const Index& index, int64_t radix);

// low <= sum < high
struct ThreadRange {
  ThreadSum sum;
  int64_t low;
  int64_t high;
  bool operator==(const ThreadRange&) const = default;
};

// The threads that are in all of the ranges.
using Guard = std::vector<ThreadRange>;

bool admits(const Guard& guard, int64_t thread);

// low <= index < high
struct Bound {
  Index index;
  int64_t low;
  int64_t high;
};

// The bounds that keep a layout's items inside a tile; none if it has no excess.
std::vector<Bound> bounds_of(const Layout& layout, const Shape& shape);

// The threads whose `item` is within all the bounds; nothing if there plainly are none. Items that
// the same threads hold within bounds mostly get equal guards, and can then share an access.
std::optional<Guard> guard_for(const std::vector<Bound>& bounds, size_t item);

}  // namespace tile
