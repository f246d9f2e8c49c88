// Any text gives diagnostics or well-formed IR, and never an internal error. Formatting it twice
// changes nothing more.
#include <array>
#include <chrono>

#include "compiler/check/entry.h"
#include "compiler/ir/verifier.h"
#include "compiler/syntax/format.h"

#include "tests/fuzz/mutation.h"

namespace tile {
namespace {

void check_as_file(const std::string& text, Diagnostics& diagnostics) {
  const auto program = load_program_text("fuzz.tile", text, {}, diagnostics);
  if (!program) return;
  print_ast(*program);
  for (const std::string& name : kernel_names(*program)) {
    Bindings bindings;
    for (const std::string& parameter : compile_time_parameters(*program, name)) {
      if (parameter == "T") bindings.defines[parameter] = "f32";
      if (parameter == "N") bindings.defines[parameter] = "48";
    }
    tunables(*program, name, bindings);
    if (const auto kernel = check_kernel(*program, name, bindings, diagnostics)) {
      ir::verify(*kernel, "the checker");
    }
  }
}

void format_twice(const std::string& text) {
  Diagnostics diagnostics;
  const auto once = format_source(SourceFile("fuzz.tile", text), diagnostics);
  if (once && format_source(SourceFile("fuzz.tile", *once), diagnostics) != once) std::abort();
}

std::optional<CheckedEntry> check_as_entry(const std::string& text, Diagnostics& diagnostics) {
  ir::Kernel kernel;
  return check_entry(nullptr, {.path = "fuzz.tile", .text = text, .threads = 32}, kernel,
                     diagnostics);
}

// Names, numbers and calls, with the brackets that follow them.
std::vector<std::string_view> terms_of(std::string_view text) {
  const auto is_word = [&](size_t i) {
    return i < text.size() && (std::isalnum(static_cast<uint8_t>(text[i])) || text[i] == '_');
  };
  std::vector<std::string_view> terms;
  std::vector<size_t> open;
  size_t start = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    if (i == 0 || !is_word(i - 1)) start = i;
    if (is_word(i) && !is_word(i + 1)) terms.push_back(text.substr(start, i + 1 - start));
    if (text[i] == '(' || text[i] == '[') open.push_back(start);
    if ((text[i] == ')' || text[i] == ']') && !open.empty()) {
      terms.push_back(text.substr(open.back(), i + 1 - open.back()));
      open.pop_back();
    }
  }
  return terms;
}

// Changed bytes seldom get past the parser, and changed terms do.
std::string with_another_term(std::string text, Dice& dice) {
  static const std::vector<std::string> names = [] {
    Diagnostics diagnostics;
    return check_as_entry("", diagnostics).value().names;
  }();
  static constexpr std::array kEdges{"0",
                                     "1",
                                     "-1",
                                     "3",
                                     "33",
                                     "0.5",
                                     "nan",
                                     "true",
                                     "[]",
                                     "[0]",
                                     "[1, 2]",
                                     "(1, 2)",
                                     "2147483647",
                                     "i64(-2147483648) << 32",
                                     "\"\"",
                                     "|x| x",
                                     "new",
                                     "tid()",
                                     "arange(3)",
                                     "threads(3)",
                                     "thread_index()",
                                     "9223372036854775807"};
  const std::vector<std::string_view> terms = terms_of(text);
  if (terms.empty()) return text;
  const std::string_view old = pick(terms, dice);
  const std::array<std::string, 4> choices{std::string(pick(terms, dice)), pick(names, dice),
                                           pick(kEdges, dice),
                                           pick(names, dice) + "(" + std::string(old) + ")"};
  return text.replace(old.data() - text.data(), old.size(), pick(choices, dice));
}

}  // namespace
}  // namespace tile

extern "C" size_t LLVMFuzzerCustomMutator(char* data, size_t size, size_t room, unsigned seed) {
  return tile::mutate(data, size, room, seed, tile::with_another_term);
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using namespace tile;
  const auto start = std::chrono::steady_clock::now();
  const std::string text(data, size);
  Diagnostics diagnostics;
  if (text.find("kernel ") != std::string::npos) {
    check_as_file(text, diagnostics);
    format_twice(text);
  } else {
    check_as_entry(text, diagnostics);
  }
  diagnostics.render();
  // An input that runs into a limit is slow, and so would its offspring be.
  return std::chrono::steady_clock::now() - start > std::chrono::milliseconds(500) ? -1 : 0;
}
