#include "tools/cli/console.h"

#include <fmt/format.h>

#include <list>
#include <ostream>

#include "compiler/driver/compilation.h"
#include "runtime/support/files.h"
#include "runtime/support/paths.h"
#include "runtime/support/user_error.h"
#include "tools/cli/picture_colors.h"

namespace tile {
namespace {

// The runtime knows a place only as "FILE:LINE:COLUMN". This finds its text again, to quote it.
class FaultLocator {
 public:
  explicit FaultLocator(const Console& console) : console_(console) {}

  Note locate(const Remark& remark) {
    const Span span = find(remark.location);
    if (span || remark.location.empty()) return {span, remark.message};
    return {{}, remark.location + ": " + remark.message};
  }

 private:
  Span find(const std::string& location) try {
    const size_t colon = location.rfind(':', location.rfind(':') - 1);
    if (colon == std::string::npos) return {};
    const std::string path = location.substr(0, colon);
    const auto typed = console_.typed_sources.find(path);
    // A pipe has been read already, and opening it again could wait for ever.
    if (typed == console_.typed_sources.end() && is_stream(path)) return {};
    const SourceFile& file = files_.emplace_back(
        path, typed == console_.typed_sources.end() ? read_file(path) : typed->second);
    const int line = std::stoi(location.substr(colon + 1));
    if (line < 1 || line > file.line_of(file.text.size())) return {};
    const uint32_t end = file.line_start(line) + file.line_text(line).size();
    for (uint32_t offset = file.line_start(line); offset < end; ++offset) {
      const Span span{&file, offset, offset + 1};
      if (span.location() == location) return span;
    }
    return {};
  } catch (const UserError&) {
    return {};  // PTX may have travelled without its source.
  }

  const Console& console_;
  std::list<SourceFile> files_;
};

void show_fault(const Console& console, const Fault& fault) {
  FaultLocator locator(console);
  const Note first = locator.locate(fault.remark);
  Diagnostic diagnostic{"run-time", Severity::error, first.span, first.message, {}};
  for (const Remark& note : fault.notes) diagnostic.notes.push_back(locator.locate(note));
  console.show(diagnostic);
}

}  // namespace

void Console::print(std::string_view text) const {
  out << (color_out ? color_pictures(text) : text);
}

void Console::show(const Diagnostic& diagnostic) const {
  out.flush();
  set_status("");
  err << render(diagnostic, color_err);
}

void Console::note(std::string_view message) const {
  set_status("");
  err << "note: " << message << '\n';
}

void Console::set_status(std::string_view text) const {
  if (!err_is_terminal || (text.empty() && status_width == 0)) return;
  err << fmt::format("\r{:<{}}\r", text, status_width) << std::flush;
  status_width = text.size();
}

int report_failures(const Console& console, std::string_view tool,
                    const std::function<int()>& action) {
  const auto show_error = [&](const std::string& message) {
    show_fault(console, {{"", message}, {}});
  };
  try {
    const int status = action();
    if (!console.out.flush()) throw UserError("cannot write to standard output");
    return status;
  } catch (const UsageError& error) {
    show_error(fmt::format("{}\nTry `{} --help`.", error.what(), tool));
    return kWrongUsage;
  } catch (const CompilationFailed&) {
    return kUserError;
  } catch (const UserError& error) {
    for (const Fault& fault : error.faults()) show_fault(console, fault);
    return kUserError;
  } catch (const std::bad_alloc&) {
    show_error("out of memory");
    return kUserError;
  } catch (const std::exception& error) {
    console.err << fmt::format("internal error: {}\n{}", error.what(), kAskForReport);
    return kBugInTile;
  }
}

}  // namespace tile
