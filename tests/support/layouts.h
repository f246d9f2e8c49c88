// Layouts for tests: read from their notation, or drawn at random.
#pragma once

#include <random>
#include <string_view>

#include "compiler/layout/layout.h"

namespace tile {

// Reads what to_string writes.
Layout parse_layout(std::string_view text);

// Uniform in [low, high], and the same with every standard library.
int64_t random_between(std::mt19937& random, int64_t low, int64_t high);

template <typename T>
T random_choice(std::mt19937& random, std::initializer_list<T> options) {
  return options.begin()[random_between(random, 0, options.size() - 1)];
}

// A layout of exactly `shape` and `threads`, its prime factors dealt out in any order. Factors of
// `threads` that the shape lacks become copies.
Layout random_exact_layout(std::mt19937& random, const Shape& shape, int64_t threads);

// A layout that covers `shape`, often with excess and copies, whose thread count divides `threads`.
Layout random_layout(std::mt19937& random, const Shape& shape, int64_t threads);

}  // namespace tile
