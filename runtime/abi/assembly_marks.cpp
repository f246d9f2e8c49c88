#include "runtime/abi/assembly_marks.h"

#include <algorithm>
#include <charconv>

namespace tile {
namespace {

constexpr std::string_view kMark = " // asm at ";

std::vector<std::string_view> lines_of(std::string_view text) {
  std::vector<std::string_view> lines;
  while (!text.empty()) {
    lines.push_back(text.substr(0, text.find('\n')));
    text.remove_prefix(std::min(text.size(), lines.back().size() + 1));
  }
  return lines;
}

// Empty if there is no such text.
std::string_view after(std::string_view line, std::string_view text) {
  const size_t start = line.find(text);
  return start == std::string_view::npos ? "" : line.substr(start + text.size());
}

}  // namespace

std::string assembly_mark(std::string_view location) {
  std::string plain(location);
  const auto is_special = [](char byte) {
    return byte < ' ' || byte > '~' ||
           std::string_view("$\\\"*").find(byte) != std::string_view::npos;
  };
  std::ranges::replace_if(plain, is_special, '?');
  return std::string(kMark) + plain;
}

// An error reads "ptxas FILE, line 42; error   : Unknown modifier '.x'".
std::vector<AssemblyFault> assembly_faults(std::string_view ptx, std::string_view log) {
  const std::vector<std::string_view> code = lines_of(ptx);
  std::vector<AssemblyFault> faults;
  for (const std::string_view entry : lines_of(log)) {
    const std::string_view rest = after(entry, ", line ");
    const std::string_view verdict = after(rest, "; ");
    size_t line = 0;
    std::from_chars(rest.data(), rest.data() + rest.size(), line);
    if (line < 1 || line > code.size() ||
        (!verdict.starts_with("error") && !verdict.starts_with("fatal")))
      continue;
    const AssemblyFault fault{std::string(after(code[line - 1], kMark)),
                              std::string(after(verdict, ": "))};
    if (!fault.location.empty() && std::ranges::count(faults, fault) == 0) faults.push_back(fault);
  }
  return faults;
}

}  // namespace tile
