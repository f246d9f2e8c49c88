#include "compiler/layout/layout.h"

#include <gmock/gmock.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "compiler/layout/picture.h"
#include "tests/support/layouts.h"

namespace tile {
namespace {

using testing::HasSubstr;

// The row-major number of the element in each item of each thread, or -1 for excess.
Shape held_elements(const Layout& layout, const Shape& shape) {
  Shape numbers;
  for (int64_t thread = 0; thread < layout.thread_count(); ++thread) {
    for (int64_t item = 0; item < layout.item_count(); ++item) {
      Shape coordinate = layout.coordinate(thread, item);
      int64_t number = 0;
      for (size_t axis = 0; axis < shape.size() && number >= 0; ++axis) {
        number = coordinate[axis] < shape[axis] ? number * shape[axis] + coordinate[axis] : -1;
      }
      numbers.push_back(number);
    }
  }
  return numbers;
}

void expect_recorded_tables(const char* path, int expected_rows) {
  std::ifstream file(path);
  int rows = 0;
  for (std::string line; std::getline(file, line);) {
    auto row = nlohmann::json::parse(line);
    if (row.contains("provenance")) continue;
    SCOPED_TRACE(row["name"].get<std::string>());
    Layout layout = parse_layout(row["layout"].get<std::string>());
    EXPECT_EQ(layout.shape(), row["shape"].get<Shape>());
    EXPECT_EQ(layout.thread_count(), row["threads"].get<int64_t>());
    EXPECT_EQ(held_elements(layout, layout.shape()), row["elements"].get<Shape>());
    ++rows;
  }
  EXPECT_EQ(rows, expected_rows);
}

TEST(Layout, MatchesComposableKernel) {
  expect_recorded_tables("tests/data/ck_distributions.jsonl", 8);
}

TEST(Layout, MatchesTensorCoreFragments) {
  expect_recorded_tables("tests/data/mma_fragments.jsonl", 9);
}

TEST(Layout, IsEqualHoweverWritten) {
  EXPECT_EQ(parse_layout("threads(2) * threads(3) * items(1)"), parse_layout("threads(6)"));
  EXPECT_EQ(parse_layout("items(2, 1) * threads(1, 4)"), parse_layout("threads(4) * items(2, 1)"));
  EXPECT_EQ(parse_layout("copies(2) * copies(3)"), parse_layout("copies(6)"));
  EXPECT_NE(parse_layout("threads(1, 2) * threads(2, 1)"), parse_layout("threads(2, 2)"));
}

TEST(Layout, RefusesDigitsThatLeaveGaps) {
  EXPECT_THROW(Layout(1, {{Owner::Thread, 4, 2, 0, 1}}), std::logic_error);
  EXPECT_THROW(Layout(1, {{Owner::Thread, 4, 1, 0, 2}}), std::logic_error);
}

TEST(Layout, PermutesAndCollapses) {
  Layout layout = parse_layout("items(2, 3) * threads(4, 8) * items(5, 1)");
  EXPECT_EQ(permute(layout, std::vector{1, 0}).coordinate(13, 27), (Shape{21, 27}));
  EXPECT_EQ(layout.coordinate(13, 27), (Shape{27, 21}));
  EXPECT_EQ(collapse(layout, std::vector{1}),
            parse_layout("items(2, 1) * threads(4, 1) * copies(8) * items(5, 1)"));
  EXPECT_EQ(layout.run_length(0), 5);
  EXPECT_EQ(layout.run_length(1), 1);
}

TEST(Layout, ReshapesOnlyWhereDigitsDivide) {
  EXPECT_EQ(reshape(parse_layout("threads(2, 3)"), {3, 2}), parse_layout("threads(3, 2)"));
  EXPECT_EQ(reshape(parse_layout("threads(32) * items(7)"), {7, 32}), std::nullopt);
  EXPECT_EQ(reshape_tile(parse_layout("threads(4, 16)"), {3, 10}, {30}), std::nullopt);
  EXPECT_EQ(reshape_tile(parse_layout("threads(4, 10)"), {3, 10}, {30}),
            parse_layout("threads(40)"));
}

TEST(Layout, ReshapingATileMovesNothing) {
  std::mt19937 random(1);
  std::initializer_list<Shape> shapes = {{24},      {4, 6},    {6, 4},     {1, 24},
                                         {2, 3, 4}, {4, 1, 6}, {24, 1, 1}, {2, 12}};
  int relabelled = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    Shape from = random_choice(random, shapes);
    Shape to = random_choice(random, shapes);
    Layout layout = random_layout(random, from, random_choice<int64_t>(random, {4, 6, 8, 30}));
    std::optional<Layout> result = reshape_tile(layout, from, to);
    if (result) {
      ASSERT_EQ(held_elements(*result, to), held_elements(layout, from));
    }
    relabelled += result.has_value();
    std::erase(from, 1);
    std::erase(to, 1);
    ASSERT_TRUE(result || from != to) << to_string(layout);
  }
  EXPECT_GT(relabelled, 600);
}

TEST(Layout, NotationReadsBack) {
  for (const char* text : {"threads(32) * items(4)", "copies(4) * items(3) * threads(64)",
                           "items(2, 1) * threads(64, 4) * items(1, 8)", "items(1, 1)"}) {
    EXPECT_EQ(to_string(parse_layout(text)), text);
  }
  std::mt19937 random(2);
  for (int trial = 0; trial < 1000; ++trial) {
    Layout layout = random_layout(random, {random_between(random, 1, 40), 12}, 48);
    ASSERT_EQ(parse_layout(to_string(layout)), layout) << to_string(layout);
  }
}

TEST(LayoutPicture, NamesThreadAndItem) {
  EXPECT_EQ(draw_text(parse_layout("threads(2, 2) * items(1, 2)")),
            "T0:0 T0:1 T1:0 T1:1\nT2:0 T2:1 T3:0 T3:1");
  EXPECT_EQ(draw_text(parse_layout("threads(2) * copies(10)")), "T0+:0  T10+:0");
  EXPECT_EQ(draw_text(parse_layout("items(2, 1, 1) * threads(2)")), "T0:0 T1:0\n\nT0:1 T1:1");
}

TEST(LayoutPicture, ColorsByWarp) {
  Layout layout = parse_layout("threads(64)");
  EXPECT_THAT(draw_svg(layout), HasSubstr(R"(fill="#fde68a"/><text x="1397" y="15">T32:0</text>)"));
}

}  // namespace
}  // namespace tile
