// Writes a layout as the expression that builds it.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "compiler/layout/layout.h"

namespace tile {
namespace {

// One `threads(...)`, `items(...)` or `copies(...)`.
struct Factor {
  Owner owner;
  Shape box;
  int last_axis;  // -1 for copies.
};

bool leads_owner(const Digit& digit, const std::vector<Digit>& digits) {
  return std::ranges::none_of(digits, [&](const Digit& other) {
    return other.owner == digit.owner && other.stride > digit.stride;
  });
}

bool leads_axis(const Digit& digit, const std::vector<Digit>& digits) {
  return std::ranges::none_of(digits, [&](const Digit& other) {
    return other.axis == digit.axis && other.weight > digit.weight;
  });
}

// A box is row-major, so it can take another digit only on a later axis.
bool extends(const std::vector<Factor>& factors, const Digit& digit) {
  if (factors.empty()) return false;
  const Factor& last = factors.back();
  return last.owner == digit.owner && last.last_axis >= 0 && last.last_axis < digit.axis;
}

void append(std::vector<Factor>& factors, const Digit& digit, int rank) {
  if (digit.axis < 0) return factors.push_back({digit.owner, {digit.size}, -1});
  if (!extends(factors, digit)) factors.push_back({digit.owner, Shape(rank, 1), 0});
  factors.back().box[digit.axis] = digit.size;
  factors.back().last_axis = digit.axis;
}

// Peels off outermost factors for as long as some digit leads both its owner and its axis.
std::vector<Factor> peel(std::vector<Digit>& digits, int rank) {
  std::vector<Factor> factors;
  while (true) {
    auto next = digits.end();
    for (auto digit = digits.begin(); digit != digits.end(); ++digit) {
      if (!leads_owner(*digit, digits) || !leads_axis(*digit, digits)) continue;
      bool better = next == digits.end() || extends(factors, *digit) ||
                    (!extends(factors, *next) && digit->owner == Owner::Thread);
      if (better) next = digit;
    }
    if (next == digits.end()) return factors;
    append(factors, *next, rank);
    digits.erase(next);
  }
}

// Frees a digit that leads its owner by giving the digits above it an axis of their own.
Layout split_blocking_axis(const Layout& layout, const std::vector<Digit>& stuck) {
  Digit digit = *std::ranges::find_if(stuck, [&](const Digit& d) { return leads_owner(d, stuck); });
  Shape shape = layout.shape();
  int64_t inner = digit.weight * digit.size;
  shape[digit.axis] /= inner;
  shape.insert(shape.begin() + digit.axis + 1, inner);
  return *reshape(layout, shape);
}

std::string spell(const Factor& factor) {
  const char* name = factor.owner == Owner::Item ? "items" : "threads";
  return fmt::format("{}({})", factor.last_axis < 0 ? "copies" : name, fmt::join(factor.box, ", "));
}

std::string spell_product(const Layout& layout, bool& reshaped) {
  std::vector<Digit> digits = layout.digits();
  std::vector<Factor> factors = peel(digits, layout.rank());
  if (!digits.empty()) {
    reshaped = true;
    return spell_product(split_blocking_axis(layout, digits), reshaped);
  }
  if (layout.rank() > 0 && element_count(layout.shape()) == 1) {
    factors.push_back({Owner::Item, layout.shape(), 0});
  }
  std::vector<std::string> words;
  for (const Factor& factor : factors) words.push_back(spell(factor));
  return words.empty() ? "copies(1)" : fmt::format("{}", fmt::join(words, " * "));
}

}  // namespace

std::string to_string(const Layout& layout) {
  bool reshaped = false;
  std::string product = spell_product(layout, reshaped);
  if (!reshaped) return product;
  return fmt::format("reshape({}, [{}])", product, fmt::join(layout.shape(), ", "));
}

}  // namespace tile
