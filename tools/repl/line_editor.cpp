#include "tools/repl/line_editor.h"

#include <dlfcn.h>
#include <editline/readline.h>

#include <clocale>
#include <cstdlib>
#include <cstring>
#include <iostream>
#include <memory>
#include <set>

namespace tile {
namespace {

constexpr int kHistoryEntries = 1000;

// The system's own, since only that one knows where the system describes its terminals.
void* libedit() {
  static void* const library = [] {
    void* debians = dlopen("libedit.so.2", RTLD_NOW);
    return debians ? debians : dlopen("libedit.so.0", RTLD_NOW);
  }();
  return library;
}

#define LIBEDIT(name) (*reinterpret_cast<decltype(&::name)>(dlsym(libedit(), #name)))

LineEditor::Words known_words;
std::vector<std::string> matches;

char* next_match(const char* /*word*/, int number) {
  return number < std::ssize(matches) ? strdup(matches[number].c_str()) : nullptr;
}

// A word may hold the marks that paths do, as in `a/b` or `0..n`, so only its end is a name.
std::vector<std::string> completions_of(std::string_view word) {
  const size_t name = word.starts_with(':') ? 0 : word.find_last_of("/.-:~") + 1;
  std::set<std::string> found;
  for (const std::string& known : known_words()) {
    if (known.starts_with(word.substr(name))) {
      found.insert(std::string(word.substr(0, name)) + known);
    }
  }
  return {found.begin(), found.end()};
}

char** complete(const char* word, int /*start*/, int /*end*/) {
  LIBEDIT(rl_completion_append_character) = '\0';
  LIBEDIT(rl_attempted_completion_over) =
      std::string_view(LIBEDIT(rl_line_buffer)).starts_with(":load ") ? 0 : 1;
  if (LIBEDIT(rl_attempted_completion_over) == 0) return nullptr;
  // With nothing to complete a tab indents, so that pasted code keeps its shape.
  matches = *word == '\0' ? std::vector<std::string>{"  "} : completions_of(word);
  return LIBEDIT(rl_completion_matches)(word, next_match);
}

}  // namespace

LineEditor::LineEditor(Words words) {
  if (!libedit()) return;
  static std::string breaks = " \t\n\"()[]{},;=<>+*%&|^!";
  known_words = std::move(words);
  std::setlocale(LC_CTYPE, "");
  LIBEDIT(rl_readline_name) = "tilerun";
  LIBEDIT(rl_basic_word_break_characters) = LIBEDIT(rl_completer_word_break_characters) =
      breaks.data();
  LIBEDIT(rl_attempted_completion_function) = complete;
  LIBEDIT(rl_initialize)();
  LIBEDIT(stifle_history)(kHistoryEntries);
  if (const char* home = std::getenv("HOME")) {
    history_path_ = std::string(home) + "/.tile_history";
    LIBEDIT(read_history)(history_path_.c_str());
  }
}

std::optional<std::string> LineEditor::read(const char* prompt) {
  if (!libedit()) {
    std::cout << prompt << std::flush;
    std::cin.clear();
    std::clearerr(stdin);
    std::string line;
    return std::getline(std::cin, line) ? std::optional(line) : std::nullopt;
  }
  const std::unique_ptr<char, void (*)(void*)> line(LIBEDIT(readline)(prompt), std::free);
  return line ? std::optional<std::string>(line.get()) : std::nullopt;
}

void LineEditor::remember(const std::string& entry) {
  if (!libedit()) return;
  LIBEDIT(add_history)(entry.c_str());
  if (!history_path_.empty()) LIBEDIT(write_history)(history_path_.c_str());
}

}  // namespace tile
