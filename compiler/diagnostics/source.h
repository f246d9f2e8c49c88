#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tile {

// The text of one source file. A byte-order mark is dropped and CRLF becomes LF, so offsets,
// lines and columns are those of a clean file. Spans point at it, so it cannot be copied or moved.
class SourceFile {
 public:
  SourceFile(std::string path, std::string_view contents);
  SourceFile(const SourceFile&) = delete;
  SourceFile& operator=(const SourceFile&) = delete;

  // Lines and columns count from 1. A column counts characters, not bytes; a tab is one.
  int line_of(uint32_t offset) const;
  int column_of(uint32_t offset) const;

  uint32_t line_start(int line) const { return line_starts_[line - 1]; }
  // Without its newline.
  std::string_view line_text(int line) const;

  const std::string path;
  const std::string text;

 private:
  std::vector<uint32_t> line_starts_;
};

// The bytes [begin, end) of a file. The default span is nowhere, at line 0 and column 0.
struct Span {
  const SourceFile* file = nullptr;
  uint32_t begin = 0;
  uint32_t end = 0;

  explicit operator bool() const { return file != nullptr; }
  bool operator==(const Span&) const = default;

  int line() const { return file ? file->line_of(begin) : 0; }
  int column() const { return file ? file->column_of(begin) : 0; }
  std::string_view text() const;
  // "FILE:LINE:COLUMN", or empty.
  std::string location() const;
};

// From the start of `first` to the end of `last`.
inline Span join(Span first, Span last) { return {first.file, first.begin, last.end}; }

// Whether the byte continues a UTF-8 character rather than starting one.
inline bool is_continuation_byte(char byte) { return (byte & 0xC0) == 0x80; }

}  // namespace tile
