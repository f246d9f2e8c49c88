#include "compiler/diagnostics/source.h"

#include <fmt/format.h>

#include <algorithm>

namespace tile {
namespace {

std::string normalized(std::string_view contents) {
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  if (contents.starts_with(byte_order_mark)) contents.remove_prefix(byte_order_mark.size());
  std::string text;
  text.reserve(contents.size());
  for (size_t i = 0; i < contents.size(); ++i) {
    if (contents[i] != '\r') {
      text += contents[i];
    } else if (i + 1 == contents.size() || contents[i + 1] != '\n') {
      text += '\n';
    }
  }
  return text;
}

}  // namespace

SourceFile::SourceFile(std::string path, std::string_view contents)
    : path(std::move(path)), text(normalized(contents)), line_starts_{0} {
  for (size_t at = text.find('\n'); at != std::string::npos; at = text.find('\n', at + 1)) {
    line_starts_.push_back(at + 1);
  }
}

int SourceFile::line_of(uint32_t offset) const {
  return std::ranges::upper_bound(line_starts_, offset) - line_starts_.begin();
}

int SourceFile::column_of(uint32_t offset) const {
  const uint32_t start = line_start(line_of(offset));
  const std::string_view before = std::string_view(text).substr(start, offset - start);
  return 1 + before.size() - std::ranges::count_if(before, is_continuation_byte);
}

std::string_view SourceFile::line_text(int line) const {
  const std::string_view rest = std::string_view(text).substr(line_start(line));
  return rest.substr(0, rest.find('\n'));
}

std::string_view Span::text() const {
  return file ? std::string_view(file->text).substr(begin, end - begin) : std::string_view();
}

std::string Span::location() const {
  return file ? fmt::format("{}:{}:{}", file->path, line(), column()) : std::string();
}

}  // namespace tile
