#include "tools/repl/repl.h"

#include <algorithm>
#include <iostream>

#include "tools/repl/commands.h"
#include "tools/repl/entry_text.h"
#include "tools/repl/interrupt.h"
#include "tools/repl/line_editor.h"
#include "tools/repl/worker.h"
#include "tools/tensor/text_cursor.h"

namespace tile {
namespace {

bool is_blank(std::string_view text) { return TextCursor(text).rest().empty(); }

// `read_line` is told whether its line continues an entry. Nothing at the end of the input.
template <class ReadLine>
std::optional<std::string> read_entry(const ReadLine& read_line) {
  std::optional<std::string> entry = read_line(false);
  while (entry && !is_command(*entry) && is_unfinished(*entry)) {
    const std::optional<std::string> line = read_line(true);
    if (!line) break;
    *entry += '\n' + *line;
  }
  return entry;
}

int read_pipe(Session& session, const Console& console) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  const auto read_line = [&](bool) -> std::optional<std::string> {
    std::string line;
    if (!std::getline(console.in, line)) return {};
    return line.substr(line.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0);
  };
  Worker worker(session);
  if (const int status = worker.obey(kStart); status != kSuccess) return status;
  int worst = kSuccess;
  for (auto entry = read_entry(read_line); entry && !is_quit(session, *entry);
       entry = read_entry(read_line)) {
    if (!is_blank(*entry)) worst = std::max(worst, worker.obey(*entry));
  }
  return worst;
}

std::vector<std::string> words_of(const Session& session) {
  std::vector<std::string> words = command_names();
  words.insert(words.end(), {"break", "const", "continue", "else", "false", "for", "import", "let",
                             "return", "true", "var", "while"});
  words.insert(words.end(), session.names().begin(), session.names().end());
  return words;
}

int converse(Session& session, const Console& console) {
  console.err << "Tile: type an expression, or :help\n";
  session.learn_library_names();
  LineEditor editor([&] { return words_of(session); });
  Worker worker(session);
  catch_interrupts();
  if (const int status = worker.obey(kStart); status != kSuccess) return status;
  while (true) {
    forget_interrupt();
    const std::optional<std::string> entry =
        read_entry([&](bool continues) { return editor.read(continues ? "... " : ">>> "); });
    if (is_interrupted() || !entry) console.out << '\n' << std::flush;
    if (is_interrupted()) continue;
    if (!entry || is_quit(session, *entry)) return kSuccess;
    if (is_blank(*entry)) continue;
    editor.remember(*entry);
    worker.obey(*entry);
  }
}

}  // namespace

void run_statements(const RunOptions& options, Console& console) {
  Session session(options, console);
  session.start();
  session.run("<statements>", *options.statements);
}

int run_repl(const RunOptions& options, Console& console) {
  Session session(options, console);
  return console.interactive ? converse(session, console) : read_pipe(session, console);
}

}  // namespace tile
