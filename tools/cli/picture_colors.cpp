#include "tools/cli/picture_colors.h"

#include <fmt/format.h>

#include <array>
#include <optional>

#include "compiler/arch/arch.h"
#include "tools/tensor/text_cursor.h"

namespace tile {
namespace {

constexpr std::array kWarpColors{36, 33, 32, 35, 34, 31};

// Of "T33:0" or "T33+:0".
std::optional<unsigned> thread_of(std::string_view cell) {
  TextCursor cursor(cell);
  if (!cursor.take('T')) return {};
  const auto thread = parse_number<unsigned>(cursor.take_until("+:"));
  cursor.take('+');
  return cursor.take(':') && parse_number<unsigned>(cursor.rest()) ? thread : std::nullopt;
}

std::string color_line(std::string_view line) {
  std::string colored;
  for (size_t start = 0; start < line.size();) {
    const size_t end = std::min(line.find_first_of(" \n", start), line.size());
    const std::string_view cell = line.substr(start, end - start);
    if (const std::optional<unsigned> thread = thread_of(cell)) {
      colored += fmt::format("\x1b[{}m{}\x1b[0m",
                             kWarpColors[*thread / kWarpSize % kWarpColors.size()], cell);
    } else if (!cell.empty()) {
      return std::string(line);
    }
    colored += line.substr(end, 1);
    start = end + 1;
  }
  return colored;
}

}  // namespace

std::string color_pictures(std::string_view text) {
  std::string colored;
  while (!text.empty()) {
    const std::string_view line = text.substr(0, std::min(text.find('\n'), text.size() - 1) + 1);
    colored += color_line(line);
    text.remove_prefix(line.size());
  }
  return colored;
}

}  // namespace tile
