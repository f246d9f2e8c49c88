#include "runtime/launch/overlap.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <set>

namespace tile {
namespace {

struct View {
  TensorArgument argument() const { return {type, address, shape, strides}; }

  std::set<uint64_t> bytes(size_t axis = 0, int64_t offset = 0) const {
    std::set<uint64_t> all;
    const bool is_element = axis == shape.size();
    for (int64_t i = 0; i < (is_element ? byte_size(type) : shape[axis]); ++i) {
      all.merge(is_element ? std::set{address + offset + i}
                           : bytes(axis + 1, offset + i * strides[axis]));
    }
    return all;
  }

  ScalarType type;
  uint64_t address;
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;
};

TEST(Overlap, AgreesWithListingEveryByte) {
  std::mt19937 random(1);
  const auto between = [&](int low, int high) {
    return std::uniform_int_distribution(low, high)(random);
  };
  const auto any_view = [&] {
    View view{between(0, 1) == 0 ? ScalarType::U8 : ScalarType::F32};
    view.address = 4096 + between(0, 12) * byte_size(view.type);
    for (int axes = between(0, 3); axes > 0; --axes) {
      view.shape.push_back(between(0, 5));
      view.strides.push_back(between(-14, 14) * byte_size(view.type));
    }
    return view;
  };
  for (int trial = 0; trial < 3000; ++trial) {
    const View a = any_view();
    const View b = any_view();
    const std::set<uint64_t> of_a = a.bytes();
    const bool shares =
        std::ranges::any_of(b.bytes(), [&](uint64_t at) { return of_a.contains(at); });
    ASSERT_EQ(overlap_of(a.argument(), b.argument()) != Overlap::None, shares) << trial;
    int64_t size = byte_size(a.type);
    for (const int64_t extent : a.shape) size *= extent;
    ASSERT_EQ(overlaps_itself(a.argument()), std::ssize(of_a) < size) << trial;
  }
}

TEST(Overlap, DecidesLargeInterleavedViews) {
  constexpr int64_t kRows = 1 << 28;
  const auto overlap = [](const View& a, const View& b) {
    return overlap_of(a.argument(), b.argument());
  };
  const View queries{ScalarType::F32, 4096, {kRows, 8, 64}, {6144, 768, 4}};
  View keys = queries;
  EXPECT_EQ(overlap(queries, keys), Overlap::SameView);
  keys.address += 256;
  EXPECT_EQ(overlap(queries, keys), Overlap::None);
  keys.address -= 4;
  EXPECT_EQ(overlap(queries, keys), Overlap::Partial);
  EXPECT_EQ(overlap({ScalarType::F32, 4096, {kRows}, {16}}, {ScalarType::F32, 4100, {kRows}, {24}}),
            Overlap::None);
}

}  // namespace
}  // namespace tile
