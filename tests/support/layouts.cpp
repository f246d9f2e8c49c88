#include "tests/support/layouts.h"

#include <algorithm>
#include <stdexcept>
#include <string>

namespace tile {
namespace {

bool take(std::string_view& text, std::string_view word) {
  if (!text.starts_with(word)) return false;
  text.remove_prefix(word.size());
  return true;
}

Shape read_numbers(std::string_view& text, std::string_view end) {
  Shape numbers;
  do {
    size_t length = 0;
    numbers.push_back(std::stoll(std::string(text), &length));
    text.remove_prefix(length);
  } while (take(text, ", "));
  if (!take(text, end)) throw std::invalid_argument("unclosed list in a layout");
  return numbers;
}

Layout read_product(std::string_view& text);

Layout read_factor(std::string_view& text) {
  if (take(text, "threads(")) return Layout::threads(read_numbers(text, ")"));
  if (take(text, "items(")) return Layout::items(read_numbers(text, ")"));
  if (take(text, "copies(")) return Layout::copies(read_numbers(text, ")").front());
  if (!take(text, "reshape(")) throw std::invalid_argument("unknown factor in a layout");
  Layout inner = read_product(text);
  take(text, ", [");
  return reshape(inner, read_numbers(text, "])")).value();
}

Layout read_product(std::string_view& text) {
  Layout product = read_factor(text);
  while (take(text, " * ")) product = product * read_factor(text);
  return product;
}

template <typename T>
void shuffle(std::mt19937& random, std::vector<T>& values) {
  for (int64_t i = std::ssize(values) - 1; i > 0; --i) {
    std::swap(values[i], values[random_between(random, 0, i)]);
  }
}

Shape prime_factors(int64_t number) {
  Shape factors;
  for (int64_t prime = 2; number > 1; ++prime) {
    for (; number % prime == 0; number /= prime) factors.push_back(prime);
  }
  return factors;
}

// Gives the digits weights in one random order, and strides in that order or another.
Layout arrange(std::mt19937& random, int rank, std::vector<Digit> digits) {
  shuffle(random, digits);
  Shape weights(rank, 1);
  for (Digit& digit : digits) {
    if (digit.axis < 0) continue;
    digit.weight = weights[digit.axis];
    weights[digit.axis] *= digit.size;
  }
  if (random_between(random, 0, 1) == 0) shuffle(random, digits);
  int64_t thread_stride = 1;
  int64_t item_stride = 1;
  for (Digit& digit : digits) {
    int64_t& stride = digit.owner == Owner::Thread ? thread_stride : item_stride;
    digit.stride = stride;
    stride *= digit.size;
  }
  return {rank, std::move(digits)};
}

}  // namespace

Layout parse_layout(std::string_view text) { return read_product(text); }

int64_t random_between(std::mt19937& random, int64_t low, int64_t high) {
  return low + static_cast<int64_t>(random()) % (high - low + 1);
}

Layout random_exact_layout(std::mt19937& random, const Shape& shape, int64_t threads) {
  std::vector<Digit> digits;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    for (int64_t size : prime_factors(shape[axis])) digits.push_back({Owner::Item, size, 1, axis});
  }
  shuffle(random, digits);
  for (Digit& digit : digits) {
    if (threads % digit.size != 0) continue;
    digit.owner = Owner::Thread;
    threads /= digit.size;
  }
  for (int64_t size : prime_factors(threads)) digits.push_back({Owner::Thread, size});
  return arrange(random, std::ssize(shape), std::move(digits));
}

Layout random_layout(std::mt19937& random, const Shape& shape, int64_t threads) {
  int rank = std::ssize(shape);
  Shape missing = shape;
  std::vector<Digit> digits;
  for (int64_t size : prime_factors(threads)) {
    int axis = random_between(random, 0, rank - 1);
    int64_t chance = random_between(random, 0, 11);
    if (chance == 0) continue;
    if (chance == 1 || (missing[axis] == 1 && chance > 3)) axis = -1;
    if (axis >= 0) missing[axis] = (missing[axis] + size - 1) / size;
    digits.push_back({Owner::Thread, size, 1, axis});
  }
  for (int axis = 0; axis < rank; ++axis) {
    int64_t items = missing[axis] + (random_between(random, 0, 7) == 0 ? 1 : 0);
    for (int64_t size : prime_factors(items)) digits.push_back({Owner::Item, size, 1, axis});
  }
  return arrange(random, rank, std::move(digits));
}

}  // namespace tile
