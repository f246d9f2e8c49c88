#include "compiler/layout/picture.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "compiler/arch/arch.h"

namespace tile {
namespace {

struct Cell {
  int64_t thread = 0;
  std::string label;
};

// An empty row separates planes.
using Grid = std::vector<std::vector<Cell>>;

Cell cell_at(const Layout& layout, const Shape& shape, int64_t number) {
  Shape coordinate(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; number /= shape[axis]) {
    coordinate[axis] = number % shape[axis];
  }
  int64_t thread = 0;
  int64_t item = 0;
  bool copied = false;
  for (const Digit& digit : layout.digits()) {
    copied |= digit.axis < 0;
    if (digit.axis < 0) continue;
    int64_t value = coordinate[digit.axis] / digit.weight % digit.size;
    (digit.owner == Owner::Thread ? thread : item) += value * digit.stride;
  }
  return {thread, fmt::format("T{}{}:{}", thread, copied ? "+" : "", item)};
}

Grid grid_of(const Layout& layout) {
  Shape shape = with_rank(layout, std::max(layout.rank(), 2)).shape();
  int64_t columns = shape.back();
  int64_t plane = columns * shape[shape.size() - 2];
  Shape own_shape = layout.shape();
  Grid grid;
  for (int64_t number = 0; number < element_count(shape); ++number) {
    if (number > 0 && number % plane == 0) grid.emplace_back();
    if (number % columns == 0) grid.emplace_back();
    grid.back().push_back(cell_at(layout, own_shape, number));
  }
  return grid;
}

size_t widest_label(const Grid& grid) {
  size_t width = 0;
  for (const auto& row : grid) {
    for (const Cell& cell : row) width = std::max(width, cell.label.size());
  }
  return width;
}

const char* fill_color(int64_t thread, bool one_warp) {
  constexpr std::array<std::array<const char*, 2>, 8> kShades = {{{"#bfdbfe", "#dbeafe"},
                                                                  {"#fde68a", "#fef3c7"},
                                                                  {"#bbf7d0", "#dcfce7"},
                                                                  {"#fbcfe8", "#fce7f3"},
                                                                  {"#ddd6fe", "#ede9fe"},
                                                                  {"#fed7aa", "#ffedd5"},
                                                                  {"#a5f3fc", "#cffafe"},
                                                                  {"#d6d3d1", "#e7e5e4"}}};
  if (one_warp) return kShades[thread % kShades.size()][thread / kShades.size() % 2];
  return kShades[thread / kWarpSize % kShades.size()][thread % 2];
}

}  // namespace

std::string draw_text(const Layout& layout) {
  Grid grid = grid_of(layout);
  size_t width = widest_label(grid);
  std::string text;
  for (const auto& row : grid) {
    if (&row != &grid.front()) text += '\n';
    for (const Cell& cell : row) {
      text += cell.label;
      if (&cell != &row.back()) text.append(width + 1 - cell.label.size(), ' ');
    }
  }
  return text;
}

std::string draw_svg(const Layout& layout) {
  constexpr size_t kRowHeight = 22;
  Grid grid = grid_of(layout);
  size_t cell_width = 7 * widest_label(grid) + 8;
  std::string svg = fmt::format(
      R"(<svg xmlns="http://www.w3.org/2000/svg" width="{0}" height="{1}" viewBox="0 0 {0} {1}" )"
      R"(font-family="monospace" font-size="11" text-anchor="middle">)"
      "\n<title>{2}</title>\n",
      cell_width * grid.front().size(), kRowHeight * grid.size(), to_string(layout));
  for (size_t row = 0; row < grid.size(); ++row) {
    for (size_t column = 0; column < grid[row].size(); ++column) {
      const Cell& cell = grid[row][column];
      size_t x = column * cell_width;
      size_t y = row * kRowHeight;
      svg += fmt::format(R"(<path d="M{} {}h{}v{}H{}z" fill="{}"/><text x="{}" y="{}">{}</text>)",
                         x, y, cell_width - 1, kRowHeight - 1, x,
                         fill_color(cell.thread, layout.thread_count() <= kWarpSize),
                         x + cell_width / 2, y + 15, cell.label);
    }
    svg += '\n';
  }
  return svg + "</svg>\n";
}

}  // namespace tile
