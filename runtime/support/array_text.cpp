#include "runtime/support/array_text.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

namespace tile {
namespace {

constexpr int64_t kEdgeItems = 3;

struct ArrayWriter {
  std::span<const int64_t> shape;
  const std::function<Scalar(int64_t)>& element;
  bool summary;
  std::string text;

  // `prefix` is the row-major number of the indices before `axis`.
  void write(size_t axis, int64_t prefix) {
    if (axis == shape.size()) {
      text += to_string(element(prefix));
      return;
    }
    const size_t inner_axes = shape.size() - axis - 1;
    const std::string separator =
        std::string(inner_axes, '\n') + std::string(inner_axes == 0 ? 1 : axis + 1, ' ');
    const int64_t extent = shape[axis];
    text += '[';
    for (int64_t i = 0; i < extent; ++i) {
      if (i > 0) text += separator;
      if (summary && i == kEdgeItems && extent > 2 * kEdgeItems) {
        text += "..." + separator;
        i = extent - kEdgeItems;
      }
      write(axis + 1, prefix * extent + i);
    }
    text += ']';
  }
};

}  // namespace

std::string format_array_type(ScalarType type, std::span<const int64_t> shape) {
  return fmt::format("{}[{}]", name_of(type), fmt::join(shape, ", "));
}

std::string format_array(std::span<const int64_t> shape,
                         const std::function<Scalar(int64_t)>& element, bool summary) {
  if (std::ranges::count(shape, 0) > 0) return "[]";
  ArrayWriter writer{shape, element, summary, {}};
  writer.write(0, 0);
  return std::move(writer.text);
}

}  // namespace tile
