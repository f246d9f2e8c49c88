#include "compiler/diagnostics/diagnostic.h"

#include <fmt/format.h>

#include <algorithm>

namespace tile {
namespace {

constexpr std::string_view bold = "1";
constexpr std::string_view red = "1;31";
constexpr std::string_view yellow = "1;33";
constexpr std::string_view cyan = "1;36";

// How much of a long line is shown on each side of a span's start.
constexpr size_t context_bytes = 120;

std::string painted(std::string_view text, std::string_view style, bool color) {
  return color ? fmt::format("\033[{}m{}\033[0m", style, text) : std::string(text);
}

// Tabs become spaces and control characters harmless, so that marks line up on any terminal.
std::string printable(std::string_view text) {
  std::string result;
  for (const char byte : text) {
    if (byte == '\t') {
      result += "    ";
    } else {
      result += static_cast<unsigned char>(byte) < 0x20 || byte == 0x7F ? '?' : byte;
    }
  }
  return result;
}

// Terminal cells. UTF-8 lead bytes E3 to ED and F0 up start CJK text and emoji, which take two.
size_t width(std::string_view text) {
  size_t cells = 0;
  for (const char byte : text) {
    const auto lead = static_cast<unsigned char>(byte);
    if (!is_continuation_byte(byte))
      cells += (lead >= 0xE3 && lead <= 0xED) || lead >= 0xF0 ? 2 : 1;
  }
  return cells;
}

size_t character_start(std::string_view text, size_t offset) {
  while (offset > 0 && offset < text.size() && is_continuation_byte(text[offset])) --offset;
  return offset;
}

std::string excerpt(Span span, std::string_view style, bool color) {
  const int line = span.line();
  const std::string_view text = span.file->line_text(line);
  const size_t begin = std::min<size_t>(span.begin - span.file->line_start(line), text.size());
  const size_t first = character_start(text, begin - std::min(begin, context_bytes));
  const size_t last = character_start(text, std::min(begin + context_bytes, text.size()));
  const size_t end = std::clamp<size_t>(begin + (span.end - span.begin), begin, last);

  const std::string before =
      (first > 0 ? "..." : "") + printable(text.substr(first, begin - first));
  const std::string marked = printable(text.substr(begin, end - begin));
  const std::string after =
      printable(text.substr(end, last - end)) + (last < text.size() ? "..." : "");
  const std::string marks = "^" + std::string(std::max<size_t>(width(marked), 1) - 1, '~');
  return fmt::format("{:>5} | {}{}{}\n{:>5} | {}{}\n", line, before, marked, after, "",
                     std::string(width(before), ' '), painted(marks, style, color));
}

std::string entry(Span span, std::string_view kind, std::string_view style,
                  std::string_view message, bool color) {
  std::string heading =
      fmt::format("{} {}\n", painted(fmt::format("{}:", kind), style, color), message);
  if (!span) return heading;
  return painted(span.location() + ":", bold, color) + " " + heading + excerpt(span, style, color);
}

}  // namespace

std::string render(const Diagnostic& diagnostic, bool color) {
  const bool is_error = diagnostic.severity == Severity::error;
  std::string text = entry(diagnostic.span, is_error ? "error" : "warning", is_error ? red : yellow,
                           diagnostic.message, color);
  for (const Note& note : diagnostic.notes) {
    text += (note.span ? "" : "      = ") + entry(note.span, "note", cyan, note.message, color);
  }
  return text;
}

void Diagnostics::report(Diagnostic diagnostic) {
  constexpr int most_of_a_severity = 100;
  if (std::ranges::count(all_, diagnostic.severity, &Diagnostic::severity) >= most_of_a_severity)
    return;
  const bool repeated = std::ranges::any_of(all_, [&](const Diagnostic& earlier) {
    return earlier.name == diagnostic.name && earlier.span == diagnostic.span &&
           (diagnostic.span || earlier.message == diagnostic.message);
  });
  if (!repeated) all_.push_back(std::move(diagnostic));
}

void Diagnostics::error(std::string name, Span span, std::string message, std::vector<Note> notes) {
  report({std::move(name), Severity::error, span, std::move(message), std::move(notes)});
}

void Diagnostics::warning(std::string name, Span span, std::string message,
                          std::vector<Note> notes) {
  report({std::move(name), Severity::warning, span, std::move(message), std::move(notes)});
}

int Diagnostics::error_count() const {
  return std::ranges::count(all_, Severity::error, &Diagnostic::severity);
}

std::string Diagnostics::render(bool color) const {
  std::string text;
  for (const Diagnostic& diagnostic : all_) text += tile::render(diagnostic, color);
  return text;
}

}  // namespace tile
