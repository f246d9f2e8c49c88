// Runs Tile programs against what CUB, CUTLASS and Composable Kernel were recorded to give.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gmock/gmock.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "compiler/layout/layout.h"
#include "tests/system/test_devices.h"
#include "tests/system/tool_runner.h"

namespace tile {
namespace {

using Json = nlohmann::json;
using Numbers = std::vector<int64_t>;

// The first line tells where they are from.
std::vector<Json> read_rows(const std::string& name) {
  std::ifstream file("tests/data/" + name);
  std::vector<Json> rows;
  std::string line;
  for (std::getline(file, line); std::getline(file, line);) rows.push_back(Json::parse(line));
  return rows;
}

std::string cub_statement(const Json& row) {
  const auto op = row["op"].get<std::string>();
  const auto warp = row["warp"].get<int>();
  const auto items = row["items"].get<int>();
  const std::string values = fmt::format("numbered({})", items);
  const std::string ranks = op == "scatter_to_striped"
                                ? fmt::format("({0} % {1} * 11 + 3) % {1}, ", values, warp * items)
                                : "";
  return fmt::format("print({}({}, {}warp = {}));\n", op, values, ranks, warp);
}

std::string cutlass_layout(const Json& row) {
  return fmt::format("{}({}, {}, {}access = {})", row["map"].get<std::string>(),
                     row["extent"].dump(), row["threads"].dump(),
                     row.contains("arrangement") ? row["arrangement"].dump() + ", " : "",
                     row["access"].dump());
}

// In the order in which CUTLASS's iterators visit them.
Numbers cutlass_elements(const Json& row) {
  const auto iterations = row["iterations"].get<Shape>();
  const auto delta = row["delta"].get<Shape>();
  const auto pitch = row["extent"][1].get<int64_t>();
  const auto access = row["access"].get<int64_t>();
  Numbers elements;
  for (const int64_t start : row["starts"].get<Numbers>()) {
    for (int64_t visit = 0; visit < element_count(iterations); ++visit) {
      const int64_t offset =
          visit / iterations[1] * delta[0] * pitch + visit % iterations[1] * delta[1];
      for (int64_t i = 0; i < access; ++i) elements.push_back(start + offset + i);
    }
  }
  return elements;
}

std::string numbered_tensor(const Shape& shape) {
  return fmt::format("x=reshape(arange({}), {})", element_count(shape), fmt::join(shape, ", "));
}

// Of a numbered tensor that is as large as the window; -1 outside it.
Numbers seen_from(Numbers elements, const Shape& shape, int64_t step) {
  for (int64_t& element : elements) {
    int64_t moved = 0;
    int64_t stride = 1;
    for (size_t axis = shape.size(); axis-- > 0 && moved >= 0; stride *= shape[axis]) {
      const int64_t position = element / stride % shape[axis] + step;
      moved = position >= 0 && position < shape[axis] ? moved + position * stride : -1;
    }
    element = moved;
  }
  return elements;
}

class Reference : public DeviceTest {};

TEST_P(Reference, CubWarpExchange) {
  const std::vector<Json> rows = read_rows("cub_exchange.jsonl");
  ASSERT_EQ(rows.size(), 72U);
  std::string statements;
  for (const Json& row : rows) statements += cub_statement(row);
  const Numbers printed = run_source(fmt::format(R"(
      fn numbered(count) {{
        var values = [0; count];
        const for i in 0..count {{ values[i] = thread_index() * count + i; }}
        return values;
      }}
      kernel main() blocks(1) threads(64) {{ {} }})",
                                                 statements));
  auto next = printed.begin();
  for (const Json& row : rows) {
    const auto expected = row["output"].get<Numbers>();
    ASSERT_GE(printed.end() - next, std::ssize(expected));
    EXPECT_EQ(Numbers(next, next + std::ssize(expected)), expected) << cub_statement(row);
    next += std::ssize(expected);
  }
}

TEST_P(Reference, CutlassThreadMaps) {
  std::vector<Json> rows = read_rows("cutlass_thread_maps.jsonl");
  std::erase_if(rows, [](const Json& row) { return !row.contains("starts"); });
  ASSERT_EQ(rows.size(), 43U);
  for (const Json& row : rows) {
    const std::string source =
        fmt::format(R"(
        kernel main(x: tensor<i32>{0}) blocks(1) threads({1}) {{
          print(local(load(window(x, {0}, at = [0, 0], layout = {2}))));
        }})",
                    row["extent"].dump(), row["threads"].dump(), cutlass_layout(row));
    EXPECT_EQ(run_source(source, {numbered_tensor(row["extent"].get<Shape>())}),
              cutlass_elements(row))
        << source;
  }
}

TEST_P(Reference, ComposableKernelWindows) {
  const std::vector<Json> rows = read_rows("ck_distributions.jsonl");
  ASSERT_EQ(rows.size(), 8U);
  for (const Json& row : rows) {
    const auto shape = row["shape"].get<Shape>();
    const std::string source = fmt::format(R"(
        kernel main(x: tensor<i32>{0}) blocks(1) threads({1}) {{
          let w = window(x, {0}, at = [0; {2}], layout = {3});
          for distance in -1..2 {{ print(local(load(move(w, [distance; {2}]), fill = -1))); }}
          let visits = shared(i32, {0});
          atomic_add(rebind(w, visits), load(w) + 1);
          assert(all(load(visits) == load(x) + 1), "each element is added once");
        }})",
                                           row["shape"].dump(), row["threads"].dump(), shape.size(),
                                           row["layout"].get<std::string>());
    Numbers expected;
    for (const int64_t step : {-1, 0, 1}) {
      std::ranges::copy(seen_from(row["elements"].get<Numbers>(), shape, step),
                        std::back_inserter(expected));
    }
    EXPECT_EQ(run_source(source, {numbered_tensor(shape)}), expected) << source;
  }
}

INSTANTIATE_TEST_SUITE_P(On, Reference, testing::ValuesIn(test_devices()),
                         testing::PrintToStringParamName());

TEST(ThreadMaps, CoverTheTileOrAreRefusedWhereCutlassMissesIt) {
  int refused = 0;
  int covered = 0;
  for (const Json& row : read_rows("cutlass_thread_maps.jsonl")) {
    if (row.contains("starts")) continue;
    const std::string statements = fmt::format(
        "let l = {}; print(shape(l), thread_count(l) * item_count(l));", cutlass_layout(row));
    const ToolResult result = run_tool(tilerun, {"-e", statements, "--device", "cpu"});
    const auto extent = row["extent"].get<Shape>();
    if (result.status == kSuccess) {
      EXPECT_EQ(result.out,
                fmt::format("[{}] {}\n", fmt::join(extent, " "), element_count(extent)));
      ++covered;
    } else {
      EXPECT_THAT(result.err, testing::ContainsRegex("evenly|must be a multiple")) << statements;
      ++refused;
    }
  }
  EXPECT_EQ(covered, 5);
  EXPECT_EQ(refused, 10);
}

}  // namespace
}  // namespace tile
