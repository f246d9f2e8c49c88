#include "compiler/layout/scan_plan.h"

#include <algorithm>

#include "compiler/layout/rounding.h"

namespace tile {
namespace {

using Kind = ScanLevel::Kind;

// How many values of a thread digit, from the first, always lie in one warp.
int64_t lanes_of(const Digit& digit, int block_threads) {
  int64_t period = digit.stride * digit.size;
  if (block_threads <= kWarpSize || kWarpSize % period == 0) return digit.size;
  bool warps_start_it = period % kWarpSize == 0 || period == block_threads;
  return warps_start_it && kWarpSize % digit.stride == 0 ? kWarpSize / digit.stride : 1;
}

// Each thread reads all the totals of a Shared level, so a large one is better as several.
int64_t first_shared_size(int64_t size) {
  for (int64_t factor = kWarpSize; factor > 1; --factor) {
    if (size % factor == 0) return factor;
  }
  return size;
}

// The digit's parts, lowest first, that one level can scan.
std::vector<std::pair<Kind, Digit>> split_digit(Digit digit, int block_threads) {
  if (digit.owner == Owner::Item) return {{Kind::Items, digit}};
  std::vector<std::pair<Kind, Digit>> parts;
  auto take = [&](Kind kind, int64_t size) {
    parts.emplace_back(kind, digit).second.size = size;
    digit.size = ceil_div(digit.size, size);
    digit.stride *= size;
    digit.weight *= size;
  };
  if (int64_t lanes = lanes_of(digit, block_threads); lanes > 1) take(Kind::Lanes, lanes);
  while (digit.size > 1) take(Kind::Shared, first_shared_size(digit.size));
  return parts;
}

void assign_slots(ScanLevel& level, const Digit& own, const std::vector<Digit>& digits,
                  const ThreadSum& copy) {
  level.duplicate = copy;
  for (const Digit& digit : digits) {
    if (digit.owner != Owner::Thread || digit.axis < 0 || digit == own) continue;
    ThreadSum value({{digit.stride, digit.size, 1}});
    if (digit.axis == own.axis && digit.weight < own.weight) {
      level.duplicate.add(value, digit.stride);
    } else {
      level.row.add(value, level.rows);
      level.rows *= digit.size;
    }
  }
}

}  // namespace

std::vector<ScanLevel> plan_scan(const Layout& layout, const Shape& shape, int axis,
                                 int block_threads) {
  std::vector<std::pair<Kind, Digit>> parts;
  std::vector<Digit> digits;
  for (const Digit& digit : layout.digits()) {
    if (digit.axis != axis) {
      digits.push_back(digit);
      continue;
    }
    for (const auto& part : split_digit(digit, block_threads)) {
      digits.push_back(part.second);
      if (part.second.weight < shape[axis]) parts.push_back(part);
    }
  }
  std::ranges::sort(digits, {}, &Digit::stride);

  std::vector<ScanLevel> levels;
  int64_t totals = layout.item_count();
  for (const auto& [kind, digit] : parts) {
    levels.push_back({kind, digit.size, digit.stride, totals});
    if (kind == Kind::Items) totals /= digit.size;
    if (kind == Kind::Shared) {
      assign_slots(levels.back(), digit, digits, ThreadSum::copy_number(layout, block_threads));
    }
  }
  return levels;
}

}  // namespace tile
