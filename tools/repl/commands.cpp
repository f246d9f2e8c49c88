#include "tools/repl/commands.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <ostream>

#include "compiler/layout/picture.h"
#include "runtime/support/files.h"
#include "runtime/support/paths.h"
#include "runtime/support/user_error.h"
#include "tools/reference/reference.h"
#include "tools/tensor/text_cursor.h"

namespace tile {
namespace {

constexpr std::string_view kSpaces = " \t\r\n";
constexpr int64_t kMostCellsDrawn = int64_t{1} << 18;

constexpr std::string_view kIntroduction =
    R"(Type statements, declarations, or an expression with no `;` to see its value:

  let t = exchange(arange(64), blocked(16, 4));
  fn twice(x) { return 2 * x; }
  map(twice, t)

Tab completes names, Ctrl-C stops an entry, and `exit` or Ctrl-D leaves.

)";

std::string trimmed(std::string_view text) {
  text = TextCursor(text).rest();
  return std::string(text.substr(0, text.find_last_not_of(kSpaces) + 1));
}

std::string path_in(const std::string& text) {
  const bool quoted = text.size() > 1 && text.front() == '"' && text.back() == '"';
  return with_home_expanded(quoted ? text.substr(1, text.size() - 2) : text);
}

Change reply(const Session& session, std::string_view text) {
  session.console().print(text);
  return {session.threads()};
}

CheckedEntry inspect_expression(Session& session, const std::string& text) {
  CheckedEntry entry = session.inspect(text);
  if (entry.result_type.empty())
    throw UserError("give an expression that has a value, with no `;`");
  return entry;
}

Change show_type(Session& session, const std::string& text) {
  return reply(session, inspect_expression(session, text).result_type + '\n');
}

Change show_layout(Session& session, const std::string& text) {
  const bool quoted = has_extension(text, ".svg\"");
  if (!quoted && !has_extension(text, ".svg")) {
    const Layout layout = layout_of(session, text);
    return reply(session, fmt::format("{}\n{}\n", to_string(layout), draw_text(layout)));
  }
  const size_t file = quoted ? text.rfind('"', text.size() - 2) : text.find_last_of(kSpaces) + 1;
  if (file == std::string::npos) throw UserError("the file's name lacks its opening quote");
  write_file(path_in(text.substr(file)), draw_svg(layout_of(session, text.substr(0, file))));
  return reply(session, "");
}

Change show_explanation(Session& session, const std::string& text) {
  return reply(session, session.compile_for_gpu(text, true).explanation);
}

Change show_ptx(Session& session, const std::string& text) {
  return reply(session, session.compile_for_gpu(text, false).ptx);
}

Change load(Session& session, const std::string& text) {
  if (text.empty()) throw UserError("give a file, as in :load helpers.tile");
  return session.run(path_in(text), read_file(path_in(text)));
}

Change run_kernel(Session& session, const std::string& text) {
  session.run_kernel(split_arguments(text));
  return {session.threads()};
}

Change threads(Session& session, const std::string& text) {
  if (!text.empty()) return session.set_threads(text == "auto" ? 0 : parse_thread_count(text));
  return reply(session, session.threads() > 0 ? fmt::format("{}\n", session.threads()) : "auto\n");
}

Change device(Session& session, const std::string& text) {
  Change change = text.empty() ? Change{session.threads()} : session.set_device(text);
  session.console().print(fmt::format("running on {}\n", session.device().description()));
  return change;
}

Change help(Session& session, const std::string& text);

struct Command {
  std::string_view name;
  std::string_view argument;
  std::string_view purpose;
  Change (*action)(Session&, const std::string& argument);
};

constexpr std::array<Command, 10> kCommands{{
    {":type", "EXPRESSION", "its type", show_type},
    {":layout", "EXPRESSION [FILE.svg]", "draw a layout, or a tile's, as thread:item", show_layout},
    {":explain", "[ENTRY]", "what a GPU does for it, or for the last entry", show_explanation},
    {":ptx", "[ENTRY]", "its PTX, or the last entry's", show_ptx},
    {":load", "FILE", "define a file's functions, constants and kernels", load},
    {":run", "[KERNEL] NAME=VALUE...", "launch a kernel, with tilerun's values and options",
     run_kernel},
    {":threads", "[N|auto]", "show or set the block's thread count", threads},
    {":device", "[auto|cpu|cuda|cuda:N]", "show or set where entries run", device},
    {":help", "[NAME]", "this page, or a function's", help},
    {":quit", "", "leave", nullptr},
}};

Change help(Session& session, const std::string& text) {
  if (!text.empty() && !is_command(text)) return reply(session, help_on(text));
  std::string page(kIntroduction);
  for (const Command& command : kCommands) {
    page += fmt::format("{:<32}{}\n", fmt::format("{} {}", command.name, command.argument),
                        command.purpose);
  }
  return reply(session, page);
}

std::string first_word(std::string_view input) {
  const std::string text = trimmed(input);
  return text.substr(0, text.find_first_of(kSpaces));
}

}  // namespace

Layout layout_of(Session& session, const std::string& text) {
  const CheckedEntry entry = inspect_expression(session, text);
  if (!entry.result_layout) {
    const bool is_tile = entry.result.size() == 1 && entry.result[0]->type.is_tile();
    throw UserError(is_tile ? "this tile has no stated layout: `exchange` gives it one, and "
                              ":explain shows the one that the compiler picks"
                            : fmt::format("this is {}, which has no layout", entry.result_type));
  }
  const int64_t cells = element_count(entry.result_layout->shape());
  if (cells > kMostCellsDrawn) {
    throw UserError(fmt::format("{} has {} elements, and at most {} are drawn",
                                to_string(*entry.result_layout), cells, kMostCellsDrawn));
  }
  return *entry.result_layout;
}

bool is_command(std::string_view input) { return TextCursor(input).take(':'); }

bool is_quit(const Session& session, std::string_view input) {
  const std::string text = trimmed(input);
  for (const std::string word : {"exit", "quit"}) {
    if (first_word(text) == ":" + word) return true;
    // The user's own names come first.
    if (!text.starts_with(word) || std::ranges::count(session.names(), word) > 0) continue;
    const std::string rest = text.substr(word.size());
    return rest.empty() || rest == ";" || rest == "()" || rest == "();";
  }
  return false;
}

std::vector<std::string> command_names() {
  std::vector<std::string> names;
  for (const Command& command : kCommands) names.emplace_back(command.name);
  return names;
}

Change obey(Session& session, const std::string& input) {
  if (input == kStart) return session.start();
  if (!is_command(input)) return session.run(input);
  const std::string name = first_word(input);
  const auto* command = std::ranges::find(kCommands, name, &Command::name);
  if (command == kCommands.end() || !command->action) {
    throw UserError(fmt::format("there is no command `{}`; :help lists them", name));
  }
  try {
    return command->action(session, trimmed(trimmed(input).substr(name.size())));
  } catch (const UsageError& error) {
    throw UserError(error.what());
  }
}

}  // namespace tile
