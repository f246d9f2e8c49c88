#include "tests/support/exchanges.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "tests/support/layouts.h"

namespace tile {
namespace {

Shape random_shape(std::mt19937& random) {
  Shape shape(random_between(random, 1, 3));
  int64_t longest = std::array{300, 24, 8}[shape.size() - 1];
  for (int64_t& extent : shape) extent = random_between(random, 1, longest);
  return shape;
}

Shape random_reshaping(std::mt19937& random, int64_t count) {
  Shape shape(random_between(random, 1, 3), 1);
  for (int64_t prime = 2; count > 1; ++prime) {
    for (; count % prime == 0; count /= prime) {
      shape[random_between(random, 0, std::ssize(shape) - 1)] *= prime;
    }
  }
  return shape;
}

}  // namespace

int64_t number_in(const Shape& shape, const Shape& coordinate, int64_t outside) {
  int64_t number = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (coordinate[axis] < 0 || coordinate[axis] >= shape[axis]) return outside;
    number = number * shape[axis] + coordinate[axis];
  }
  return number;
}

int64_t expected_element(const ExchangeRequest& request, int thread, int item) {
  Shape coordinate = request.to.coordinate(thread, item);
  int64_t number = number_in(request.to_shape, coordinate, kGarbage);
  if (number == kGarbage || request.map.kind == IndexMap::Kind::Reshape) return number;
  for (size_t axis = 0; axis < request.map.origin.size(); ++axis) {
    coordinate[axis] += request.map.origin[axis];
  }
  if (int axis = request.map.axis; request.map.kind == IndexMap::Kind::Flip) {
    coordinate[axis] = request.to_shape[axis] - 1 - coordinate[axis];
  }
  return number_in(request.from_shape, coordinate, kFill);
}

std::string spell(const ExchangeRequest& r) {
  return fmt::format("{} {} to {} {}, map {} {} {}, {} bytes, {} threads", r.from_shape,
                     to_string(r.from), r.to_shape, to_string(r.to), static_cast<int>(r.map.kind),
                     r.map.origin, r.map.axis, r.element_bytes, r.block_threads);
}

ExchangeRequest random_request(std::mt19937& random, IndexMap::Kind kind, int threads) {
  Shape from = random_shape(random);
  Shape to = kind == IndexMap::Kind::Reshape ? random_reshaping(random, element_count(from)) : from;
  IndexMap map{kind, {}, static_cast<int>(random_between(random, 0, std::ssize(from) - 1))};
  for (size_t axis = 0; axis < to.size() && kind == IndexMap::Kind::Slice; ++axis) {
    bool whole = random_between(random, 0, 2) == 0;
    if (!whole) to[axis] = random_between(random, 1, from[axis] + 4);
    map.origin.push_back(whole ? 0 : random_between(random, -to[axis], from[axis]) / 2);
  }
  Layout source = random_layout(random, from, threads);
  bool can_keep = to.size() == from.size() && std::ranges::equal(to, from, std::less_equal());
  bool keep = can_keep && random_between(random, 0, 3) == 0;
  Layout target = keep ? source : random_layout(random, to, threads);
  int bytes = random_choice(random, {1, 2, 4, 8});
  int64_t budget = random_choice(random, {256, 40960, 40960});
  return {source, from, target, to, map, bytes, threads, budget};
}

ExchangeRequest random_binary_request(std::mt19937& random, int threads) {
  Shape shape = {1 << random_between(random, 2, 5), 1 << random_between(random, 3, 5)};
  Layout from = random_exact_layout(random, shape, threads);
  Layout to = random_exact_layout(random, shape, threads);
  return {from, shape, to, shape, {}, random_choice(random, {1, 2, 4, 8}), threads};
}

}  // namespace tile
