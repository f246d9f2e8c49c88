// Exchanges for tests, drawn at random, and what they must deliver. Elements go by their row-major
// numbers in the source.
#pragma once

#include <random>
#include <string>

#include "compiler/layout/exchange_plan.h"

namespace tile {

constexpr int64_t kGarbage = -1;  // In an item that is excess.
constexpr int64_t kFill = -2;     // In the part of a slice that is outside its source.

int64_t number_in(const Shape& shape, const Shape& coordinate, int64_t outside);
int64_t expected_element(const ExchangeRequest& request, int thread, int item);

std::string spell(const ExchangeRequest& r);

// Odd shapes, often with excess and copies.
ExchangeRequest random_request(std::mt19937& random, IndexMap::Kind kind, int threads);
// Powers of two, with no excess.
ExchangeRequest random_binary_request(std::mt19937& random, int threads);

}  // namespace tile
