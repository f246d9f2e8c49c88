#include "tools/compile/format_files.h"

#include <fmt/format.h>

#include <algorithm>
#include <ostream>

#include "compiler/check/limits.h"
#include "compiler/check/program/program.h"
#include "compiler/syntax/format.h"
#include "runtime/support/files.h"
#include "runtime/support/paths.h"
#include "runtime/support/user_error.h"

namespace tile {
namespace {

// With the byte-order mark of the original, and the ending of its first line.
std::string saved_like(std::string_view original, std::string_view text) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  const size_t end = original.find('\n');
  const bool has_returns = end != std::string_view::npos && original.substr(0, end).ends_with('\r');
  std::string saved(original.starts_with(kByteOrderMark) ? kByteOrderMark : "");
  for (const char letter : text) {
    if (letter == '\n' && has_returns) saved += '\r';
    saved += letter;
  }
  return saved;
}

int format_file(const std::string& path, bool only_check, const Console& console) try {
  const std::string original = check::read_source(path, {});
  const SourceFile source(path, original);
  Diagnostics diagnostics;
  const std::optional<std::string> formatted = format_source(source, diagnostics);
  for (const Diagnostic& diagnostic : diagnostics.all()) console.show(diagnostic);
  if (!formatted) return kUserError;
  if (const size_t bytes = saved_like(original, *formatted).size();
      bytes > check::kMaxSourceBytes) {
    throw UserError(
        fmt::format("formatted, {} would have {} bytes, but a source may have at most {}", path,
                    bytes, check::kMaxSourceBytes));
  }
  if (only_check) {
    if (*formatted == source.text) return kSuccess;
    const auto same = std::ranges::mismatch(source.text, *formatted).in1 - source.text.begin();
    throw UserError(fmt::format("{}:{} is not formatted", path, source.line_of(same)));
  }
  if (is_stream(path)) {
    console.out << saved_like(original, *formatted);
  } else if (*formatted != source.text) {
    OutputFile file(path);
    file.write(saved_like(original, *formatted));
    file.make_durable();
    file.commit();
  }
  return kSuccess;
} catch (const CompileError& error) {
  console.show(error.diagnostic);
  return kUserError;
}

}  // namespace

int format_files(const CompileOptions& options, const Console& console) {
  int worst = kSuccess;
  for (const std::string& path : options.files_to_format) {
    worst = std::max(worst, report_failures(console, "tilec", [&] {
                       return format_file(path, options.check, console);
                     }));
  }
  return worst;
}

}  // namespace tile
