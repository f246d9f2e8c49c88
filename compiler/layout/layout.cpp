#include "compiler/layout/layout.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <stdexcept>
#include <tuple>

namespace tile {
namespace {

bool continues(const Digit& low, const Digit& high) {
  return low.owner == high.owner && low.axis == high.axis && low.stride * low.size == high.stride &&
         low.weight * low.size == high.weight;
}

std::vector<Digit> canonical(std::vector<Digit> digits) {
  std::erase_if(digits, [](const Digit& digit) { return digit.size == 1; });
  for (Digit& digit : digits) {
    if (digit.axis < 0) digit.weight = 0;
  }
  std::ranges::sort(digits, {}, [](const Digit& digit) {
    return std::tuple(digit.axis, digit.weight, digit.stride);
  });
  std::vector<Digit> merged;
  for (const Digit& digit : digits) {
    if (!merged.empty() && continues(merged.back(), digit)) {
      merged.back().size *= digit.size;
    } else {
      merged.push_back(digit);
    }
  }
  return merged;
}

// Whether the chosen digits' place values are 1, then the first one's size, and so on.
template <typename Chosen>
bool is_whole_number(const std::vector<Digit>& digits, int64_t Digit::* place, Chosen chosen) {
  int64_t expected = 1;
  for (auto left = std::ranges::count_if(digits, chosen); left > 0; --left) {
    auto next = std::ranges::find_if(
        digits, [&](const Digit& digit) { return chosen(digit) && digit.*place == expected; });
    if (next == digits.end()) return false;
    expected *= next->size;
  }
  return true;
}

bool is_valid(int rank, const std::vector<Digit>& digits) {
  for (const Digit& digit : digits) {
    int lowest_axis = digit.owner == Owner::Thread ? -1 : 0;
    if (digit.size < 1 || digit.axis < lowest_axis || digit.axis >= rank) return false;
  }
  for (Owner owner : {Owner::Item, Owner::Thread}) {
    auto owned = [&](const Digit& digit) { return digit.owner == owner; };
    if (!is_whole_number(digits, &Digit::stride, owned)) return false;
  }
  for (int axis = 0; axis < rank; ++axis) {
    auto on_axis = [&](const Digit& digit) { return digit.axis == axis; };
    if (!is_whole_number(digits, &Digit::weight, on_axis)) return false;
  }
  return true;
}

Shape row_major_strides(const Shape& shape) {
  Shape strides(shape.size());
  std::exclusive_scan(shape.rbegin(), shape.rend(), strides.rbegin(), int64_t{1},
                      std::multiplies());
  return strides;
}

Layout box_of(Owner owner, const Shape& box) {
  Shape strides = row_major_strides(box);
  std::vector<Digit> digits;
  for (int axis = 0; axis < std::ssize(box); ++axis) {
    digits.push_back({owner, box[axis], strides[axis], axis, 1});
  }
  return {static_cast<int>(box.size()), std::move(digits)};
}

int64_t count_of(const std::vector<Digit>& digits, Owner owner) {
  int64_t count = 1;
  for (const Digit& digit : digits) {
    if (digit.owner == owner) count *= digit.size;
  }
  return count;
}

Layout flatten(const Layout& layout) {
  Shape strides = row_major_strides(layout.shape());
  std::vector<Digit> digits = layout.digits();
  for (Digit& digit : digits) {
    if (digit.axis < 0) continue;
    digit.weight *= strides[digit.axis];
    digit.axis = 0;
  }
  return {1, std::move(digits)};
}

std::vector<int> axes_longer_than_one(const Shape& shape) {
  std::vector<int> axes;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] > 1) axes.push_back(axis);
  }
  return axes;
}

// Moves the digits of the tile's axes of size 1, which are all excess, to the top of `host`.
Layout gather_excess(const Layout& layout, const Shape& tile, int host) {
  int64_t top = layout.shape()[host];
  std::vector<Digit> digits = layout.digits();
  for (Digit& digit : digits) {
    if (digit.axis < 0 || digit.axis == host || tile[digit.axis] > 1) continue;
    digit.axis = host;
    digit.weight = top;
    top *= digit.size;
  }
  return {layout.rank(), std::move(digits)};
}

// What `to` becomes when `from` grows to `padded`. Within each run of axes that a reshape mixes,
// only the first may have excess: elsewhere it would lie between elements.
std::optional<Shape> pad_alike(const Shape& from, const Shape& padded, const Shape& to) {
  std::vector<int> sources = axes_longer_than_one(from);
  std::vector<int> targets = axes_longer_than_one(to);
  Shape result = to;
  for (size_t s = 0, t = 0; s < sources.size(); ++s, ++t) {
    int first_source = sources[s];
    int first_target = targets[t];
    int64_t source_rest = 1;
    int64_t target_rest = 1;
    while (from[first_source] * source_rest != to[first_target] * target_rest) {
      if (from[first_source] * source_rest > to[first_target] * target_rest) {
        target_rest *= to[targets[++t]];
        continue;
      }
      int axis = sources[++s];
      if (padded[axis] != from[axis]) return std::nullopt;
      source_rest *= from[axis];
    }
    int64_t total = padded[first_source] * source_rest;
    if (total % target_rest != 0) return std::nullopt;
    result[first_target] = total / target_rest;
  }
  return result;
}

}  // namespace

int64_t element_count(const Shape& shape) {
  return std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

Layout::Layout(int rank, std::vector<Digit> digits)
    : rank_(rank), digits_(canonical(std::move(digits))) {
  if (!is_valid(rank_, digits_)) throw std::logic_error("a layout's digits overlap or leave gaps");
}

Layout Layout::threads(const Shape& box) { return box_of(Owner::Thread, box); }
Layout Layout::items(const Shape& box) { return box_of(Owner::Item, box); }
Layout Layout::copies(int64_t count) { return {0, {{Owner::Thread, count}}}; }

Shape Layout::shape() const {
  Shape shape(rank_, 1);
  for (const Digit& digit : digits_) {
    if (digit.axis >= 0) shape[digit.axis] *= digit.size;
  }
  return shape;
}

int64_t Layout::thread_count() const { return count_of(digits_, Owner::Thread); }
int64_t Layout::item_count() const { return count_of(digits_, Owner::Item); }

Shape Layout::coordinate(int64_t thread, int64_t item) const {
  Shape coordinate(rank_, 0);
  for (const Digit& digit : digits_) {
    if (digit.axis < 0) continue;
    int64_t number = digit.owner == Owner::Thread ? thread : item;
    coordinate[digit.axis] += number / digit.stride % digit.size * digit.weight;
  }
  return coordinate;
}

int64_t Layout::run_length(int axis) const {
  int64_t length = 1;
  for (const Digit& digit : digits_) {
    if (digit.axis != axis) continue;
    if (digit.owner != Owner::Item) break;
    length *= digit.size;
  }
  return length;
}

Layout operator*(const Layout& outer, const Layout& inner) {
  int rank = std::max(outer.rank(), inner.rank());
  Layout unit = with_rank(inner, rank);
  Shape unit_shape = unit.shape();
  std::vector<Digit> digits = with_rank(outer, rank).digits();
  for (Digit& digit : digits) {
    digit.stride *= count_of(unit.digits(), digit.owner);
    if (digit.axis >= 0) digit.weight *= unit_shape[digit.axis];
  }
  digits.insert(digits.end(), unit.digits().begin(), unit.digits().end());
  return {rank, std::move(digits)};
}

Layout with_rank(const Layout& layout, int rank) {
  if (rank == layout.rank()) return layout;
  if (rank < layout.rank()) throw std::logic_error("with_rank cannot drop a layout's axes");
  std::vector<Digit> digits = layout.digits();
  for (Digit& digit : digits) {
    if (digit.axis >= 0) digit.axis += rank - layout.rank();
  }
  return {rank, std::move(digits)};
}

Layout permute(const Layout& layout, std::span<const int> order) {
  std::vector<Digit> digits = layout.digits();
  for (Digit& digit : digits) {
    if (digit.axis >= 0) digit.axis = std::ranges::find(order, digit.axis) - order.begin();
  }
  return {layout.rank(), std::move(digits)};
}

std::optional<Layout> reshape(const Layout& layout, const Shape& shape) {
  if (element_count(shape) != element_count(layout.shape())) return std::nullopt;
  Layout flat = flatten(layout);
  std::vector<Digit> digits;
  int axis = std::ssize(shape) - 1;
  int64_t filled = 1;  // How much of `axis` the digits so far span.
  for (Digit digit : flat.digits()) {
    if (digit.axis < 0) digits.push_back(digit);
    while (digit.axis >= 0 && digit.size > 1) {
      for (; filled == shape[axis]; filled = 1) --axis;
      int64_t room = shape[axis] / filled;
      int64_t taken = std::min(room, digit.size);
      if (room % taken != 0 || digit.size % taken != 0) return std::nullopt;
      digits.push_back({digit.owner, taken, digit.stride, axis, filled});
      filled *= taken;
      digit.stride *= taken;
      digit.size /= taken;
    }
  }
  return Layout(std::ssize(shape), std::move(digits));
}

Layout collapse(const Layout& layout, std::span<const int> axes) {
  auto collapses = [&](const Digit& digit) { return std::ranges::count(axes, digit.axis) > 0; };
  std::vector<Digit> digits;
  for (Digit digit : layout.digits()) {
    if (digit.owner == Owner::Thread) {
      if (collapses(digit)) digit.axis = -1;
    } else if (collapses(digit)) {
      continue;
    } else {
      int64_t gone_below = 1;
      for (const Digit& other : layout.digits()) {
        bool gone = other.owner == Owner::Item && collapses(other);
        if (gone && other.stride < digit.stride) gone_below *= other.size;
      }
      digit.stride /= gone_below;
    }
    digits.push_back(digit);
  }
  return {layout.rank(), std::move(digits)};
}

std::optional<Layout> reshape_tile(const Layout& layout, const Shape& from, const Shape& to) {
  if (from == to) return layout;
  if (element_count(from) != element_count(to)) return std::nullopt;
  std::vector<int> long_axes = axes_longer_than_one(from);
  if (long_axes.empty()) {
    Shape padded = to;
    if (!padded.empty()) padded.back() = element_count(layout.shape());
    return reshape(layout, padded);
  }
  Layout tidy = gather_excess(with_rank(layout, std::ssize(from)), from, long_axes.front());
  std::optional<Shape> padded = pad_alike(from, tidy.shape(), to);
  return padded ? reshape(tidy, *padded) : std::nullopt;
}

}  // namespace tile
