// A layout says which (thread, item) holds each coordinate of a tile.
//
// Write each coordinate in mixed radix, and give each digit to the thread number or to the item
// number. In `items(2) * threads(32) * items(4)`, coordinate c = 128a + 4t + b has three digits:
//
//   a: size 2,  item,   stride 4      item   = 4a + b
//   t: size 32, thread, stride 1      thread = t
//   b: size 4,  item,   stride 1
//
// A copy is a thread digit that belongs to no axis. Bit matrices would be simpler, but they cannot
// say 7 items a thread or 176 columns.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace tile {

using Shape = std::vector<int64_t>;

int64_t element_count(const Shape& shape);

enum class Owner : uint8_t { Item, Thread };

struct Digit {
  Owner owner = Owner::Item;
  int64_t size = 1;
  int64_t stride = 1;  // The digit is (owner's number / stride) % size.
  int axis = -1;       // -1 for a copy.
  int64_t weight = 0;  // It adds digit * weight to the coordinate.
  bool operator==(const Digit&) const = default;
};

class Layout {
 public:
  // Each owner's strides, and each axis's weights, must form a whole mixed-radix number.
  Layout(int rank, std::vector<Digit> digits);
  static Layout threads(const Shape& box);
  static Layout items(const Shape& box);
  static Layout copies(int64_t count);  // Of rank 0.

  int rank() const { return rank_; }
  // Canonical: none has size 1, neighbours that can merge have, and they are sorted by axis (copies
  // first) and then by rising weight (copies: by stride). So == compares the maps.
  const std::vector<Digit>& digits() const { return digits_; }
  Shape shape() const;  // May exceed its tile's.
  int64_t thread_count() const;
  int64_t item_count() const;
  // Threads past thread_count() hold copies.
  Shape coordinate(int64_t thread, int64_t item) const;
  // How many consecutive items are consecutive along `axis`, in any numbering of the items: the
  // size of the axis's lowest digits while they belong to the item.
  int64_t run_length(int axis) const;

  bool operator==(const Layout&) const = default;

 private:
  int rank_;
  std::vector<Digit> digits_;
};

// Each point of `outer` becomes an `inner`. The lower rank lines up with the trailing axes.
Layout operator*(const Layout& outer, const Layout& inner);

// These relabel: each element stays in its thread. The first three keep item numbers too.

// Adds leading axes of size 1.
Layout with_rank(const Layout& layout, int rank);
// Axis i of the result is axis order[i].
Layout permute(const Layout& layout, std::span<const int> order);
// `shape` has as many elements as layout.shape(). Nothing if an axis would cut a digit unevenly.
std::optional<Layout> reshape(const Layout& layout, const Shape& shape);
// The axes shrink to size 1: their thread digits become copies, and their item digits go, the other
// items keeping their order. It is the layout of a reduction's result and of a broadcast's operand.
Layout collapse(const Layout& layout, std::span<const int> axes);

// The layout in which reshaping a `from` tile to `to` moves nothing, excess included, if there is
// one. There always is when the shapes differ only in axes of size 1.
std::optional<Layout> reshape_tile(const Layout& layout, const Shape& from, const Shape& to);

// An expression that builds it, such as "threads(32) * items(4)".
std::string to_string(const Layout& layout);

}  // namespace tile
