// Checks the cases under tests/errors, which tests/README.md describes, and those too large to keep
// there.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <filesystem>
#include <regex>
#include <set>
#include <sstream>

#include "compiler/check/entry.h"
#include "compiler/check/limits.h"
#include "compiler/check/unknown_names.h"
#include "runtime/support/files.h"
#include "tests/support/scratch_folder.h"

namespace tile {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

struct Expectation {
  std::string summary;  // "LINE error NAME"
  std::vector<std::string> fragments;
};

struct Case {
  std::string path;
  std::string title;
  std::string text;
  std::vector<Expectation> expected;
  Bindings bindings;
};

std::vector<Case> cases_in(const fs::path& path) {
  static const std::regex expectation(R"(\s*//! (error|warning) ([a-z-]+): (.+))");
  std::vector<Case> cases;
  std::istringstream lines(read_file(path));
  int number = 0;
  int code_line = 0;
  for (std::string line; std::getline(lines, line);) {
    std::smatch parts;
    if (line.starts_with("//- "))
      cases.push_back({path, line.substr(4), std::string(number, '\n')});
    ++number;
    if (cases.empty()) continue;
    Case& current = cases.back();
    current.text += line + '\n';
    if (std::regex_match(line, parts, expectation)) {
      current.expected.push_back(
          {fmt::format("{} {} {}", code_line, parts.str(1), parts.str(2)), {parts.str(3)}});
    } else if (const size_t mark = line.find("//! "); mark != std::string::npos) {
      current.expected.at(current.expected.size() - 1).fragments.push_back(line.substr(mark + 4));
    } else {
      code_line = number;
    }
  }
  return cases;
}

std::string repeated(std::string_view text, size_t count) {
  std::string result;
  for (size_t i = 0; i < count; ++i) result += text;
  return result;
}

std::vector<Case> generated_cases() {
  const auto one = [](const std::string& name, std::string text, int line, std::string fragment,
                      Bindings bindings = {}) {
    return Case{"generated.tile",
                name,
                std::move(text),
                {{fmt::format("{} error {}", line, name), {std::move(fragment)}}},
                std::move(bindings)};
  };
  const std::string constrained = "kernel k<T: float>(x: tensor<T>[N]) blocks(1) {}";
  const std::string generic = "kernel k<N>(x: tensor<f32>[N]) blocks(1) {}";
  Case many = one("too-many-errors", repeated("print(missing);\n", 100), 0, "after 20 errors");
  for (int line = check::kMaxErrors; line > 0; --line)
    many.expected.insert(many.expected.begin(), {fmt::format("{} error unknown-name", line), {}});
  Case broken = one("too-many-errors", repeated("let = 1;\n", 100), 0, "after 20 errors");
  for (int line = check::kMaxErrors; line > 0; --line)
    broken.expected.insert(broken.expected.begin(),
                           {fmt::format("{} error unexpected-token", line), {}});
  return {
      broken,
      one("nesting-too-deep", repeated("(", 100'000), 1, "more than 100 deep"),
      one("nesting-too-deep", repeated("|x| ", 10'000) + "1", 1, "more than 100 deep"),
      one("chain-too-long", "1" + repeated(" + 1", 20'000), 1, "more than 1000 operations"),
      one("chain-too-long", repeated("~", 20'000) + "1", 1, "more than 1000 operations"),
      one("evaluation-too-deep", "fn f(n) { return f(n + 1)" + repeated(" + 1", 900) + "; } f(0)",
          1, "more than 2000 deep"),
      one("source-too-large", std::string(check::kMaxSourceBytes + 1, ' '), 0, "at most 4194304"),
      one("source-too-large", repeated(";", 500'001), 1, "at most 500000 tokens"),
      one("list-too-long", "print(" + repeated("1, ", 257) + ");", 1, "257 arguments"),
      one("list-too-long", "fn f(" + repeated("a, ", 257) + ") {}", 1, "257 parameters"),
      one("evaluation-too-long",
          "const for _ in 0..999 { print(\"" + repeated("a", 1 << 20) + "\"); }", 1,
          "5000000 steps"),
      one("kernel-too-large",
          "let t = exchange(arange(4096), items(4096)); const for _ in 0..999 { let a = local(t); "
          "}",
          1, "250000 operations"),
      one("bad-define", generic, 1, "-D N:1:1", {.defines = {{"N", "let x = 1;"}}}),
      one("unknown-name", generic, 1, "-D N:1:1", {.defines = {{"N", "float32"}}}),
      one("unmet-constraint", constrained, 1, "-D T:1:1", {.defines = {{"T", "i32"}}}),
      one("unmet-constraint", constrained, 1, "the argument `x` is of `i64`",
          {.arguments = {{"x", {.element = ScalarType::I64, .shape = {2}}}}}),
      one("argument-rank", generic, 1, "but got f32[2, 3]",
          {.arguments = {{"x", {.shape = {2, 3}}}}}),
      many,
  };
}

std::vector<Case> all_cases() {
  std::set<fs::path> paths;
  std::error_code missing;
  for (const fs::directory_entry& entry : fs::directory_iterator("tests/errors", missing)) {
    if (entry.is_regular_file()) paths.insert(entry.path());
  }
  std::vector<Case> cases = generated_cases();
  for (const fs::path& path : paths) std::ranges::move(cases_in(path), std::back_inserter(cases));
  return cases;
}

Diagnostics diagnose(const Case& test) {
  Diagnostics diagnostics;
  const std::string lines = "\n" + test.text;
  if (lines.find("\nkernel ") == std::string::npos &&
      lines.find("\n//- file") == std::string::npos &&
      lines.find("\npipeline ") == std::string::npos) {
    ir::Kernel kernel;
    check_entry(nullptr,
                {.path = test.path,
                 .text = test.text,
                 .threads = 32,
                 .checks_indices = test.title.starts_with("checked")},
                kernel, diagnostics);
  } else if (const auto program = load_program_text(test.path, test.text, {}, diagnostics)) {
    Bindings bindings = test.bindings;
    bindings.differentiated = lines.find("\n//- differentiated") != std::string::npos;
    for (const std::string& kernel : kernel_names(*program))
      check_kernel(*program, kernel, bindings, diagnostics);
    if (!diagnostics.has_errors()) {
      for (const Diagnostic& warning : unknown_names(*program)) diagnostics.report(warning);
    }
  }
  return diagnostics;
}

std::string summary_of(const Diagnostic& diagnostic) {
  return fmt::format("{} {} {}", diagnostic.span.line(),
                     diagnostic.severity == Severity::error ? "error" : "warning", diagnostic.name);
}

// Without the quoted source, which would hold some of the fragments anyway.
std::string wording_of(const Diagnostic& diagnostic) {
  std::string text = fmt::format("{}: {}\n", diagnostic.span.location(), diagnostic.message);
  for (const Note& note : diagnostic.notes)
    text += fmt::format("`{}`: {}\n", note.span.text(), note.message);
  return text;
}

TEST(Diagnostics, AreExactlyThoseThatEachCaseExpects) {
  for (const Case& test : all_cases()) {
    const Diagnostics diagnostics = diagnose(test);
    SCOPED_TRACE(fmt::format("{}: {}\n{}", test.path, test.title, diagnostics.render()));
    std::vector<std::string> got;
    std::vector<std::string> wanted;
    std::ranges::transform(diagnostics.all(), std::back_inserter(got), summary_of);
    std::ranges::transform(test.expected, std::back_inserter(wanted), &Expectation::summary);
    EXPECT_EQ(got, wanted);
    for (size_t i = 0; got == wanted && i < got.size(); ++i) {
      for (const std::string& fragment : test.expected[i].fragments)
        EXPECT_THAT(wording_of(diagnostics.all()[i]), HasSubstr(fragment));
    }
  }
}

TEST(Diagnostics, RefuseTooManyFiles) {
  const ScratchFolder folder;
  for (size_t i = 0; i <= check::kMaxFiles; ++i)
    write_file(folder.path(fmt::format("{}.tile", i)), fmt::format("import \"{}.tile\";", i + 1));
  Diagnostics diagnostics;
  EXPECT_EQ(load_program(folder.path("0.tile"), {}, diagnostics), nullptr);
  ASSERT_EQ(diagnostics.all().size(), 1U);
  EXPECT_EQ(diagnostics.all()[0].name, "too-many-files");
}

TEST(Diagnostics, RefuseTooManyNames) {
  const ScratchFolder folder;
  std::string constants;
  for (int i = 0; i < 2000; ++i) constants += fmt::format("const C{} = 0;", i);
  write_file(folder.path("600.tile"), constants);
  for (int i = 0; i < 600; ++i)
    write_file(folder.path(fmt::format("{}.tile", i)), fmt::format("import \"{}.tile\";", i + 1));
  Diagnostics diagnostics;
  EXPECT_EQ(load_program(folder.path("0.tile"), {}, diagnostics), nullptr);
  ASSERT_EQ(diagnostics.all().size(), 1U);
  EXPECT_EQ(diagnostics.all()[0].name, "too-many-names");
}

TEST(Diagnostics, StopAtAHundred) {
  const Case test{.path = "k.tile", .text = "//- file\n" + repeated("const A = 1;\n", 500)};
  EXPECT_EQ(diagnose(test).error_count(), 100);
}

// A diagnostic's name is the first argument of what makes it, or the second of Emitter::require.
std::set<std::string> names_in_sources() {
  const std::regex name(R"re((?:(?:rror|warning)\(\s*"([a-z-]+)"|,\s*"([a-z]+(?:-[a-z]+)+)",))re");
  std::set<std::string> names;
  for (const char* folder : {"compiler/syntax", "compiler/check"}) {
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
      if (entry.path().extension() != ".cpp") continue;
      const std::string text = read_file(entry.path());
      for (std::sregex_iterator match(text.begin(), text.end(), name), end; match != end; ++match)
        names.insert(match->str(1) + match->str(2));
    }
  }
  return names;
}

TEST(Diagnostics, EachNameInTheFrontEndHasACase) {
  std::set<std::string> tested{"too-many-files", "too-many-names"};
  for (const Case& test : all_cases()) {
    for (const Expectation& expected : test.expected)
      tested.insert(expected.summary.substr(expected.summary.rfind(' ') + 1));
  }
  const std::set<std::string> names = names_in_sources();
  std::vector<std::string> unmatched;
  std::ranges::set_symmetric_difference(names, tested, std::back_inserter(unmatched));
  EXPECT_THAT(unmatched, testing::IsEmpty());
}

std::string rendered(const std::string& text) {
  return diagnose({.path = "é.tile", .text = text}).render();
}

TEST(Diagnostics, MarkBothShapesOfAMismatch) {
  EXPECT_EQ(rendered("let t = arange(4);\nt + ones(i32, [3])"),
            "é.tile:2:1: error: the shapes [4] and [3] do not match\n"
            "    2 | t + ones(i32, [3])\n"
            "      | ^~~~~~~~~~~~~~~~~~\n"
            "é.tile:2:1: note: this is a `tile<i32>[4]`\n"
            "    2 | t + ones(i32, [3])\n"
            "      | ^\n"
            "é.tile:2:5: note: this is a `tile<i32>[3]`\n"
            "    2 | t + ones(i32, [3])\n"
            "      |     ^~~~~~~~~~~~~~\n");
}

TEST(Diagnostics, AreTheSameWithCrlfAndAByteOrderMark) {
  const std::string clean = rendered("let a = 1;\n// größe\nprint(a, b);\n");
  EXPECT_THAT(clean, HasSubstr("é.tile:3:10: error"));
  EXPECT_EQ(rendered("\xEF\xBB\xBFlet a = 1;\r\n// größe\r\nprint(a, b);\r\n"), clean);
}

TEST(Diagnostics, CountColumnsInCharactersAndMarkThemInCells) {
  EXPECT_EQ(rendered("\tprint(\"é漢\", b);"),
            "é.tile:1:14: error: unknown name `b`\n"
            "    1 |     print(\"é漢\", b);\n"
            "      |                  ^\n");
}

}  // namespace
}  // namespace tile
