// What the programs under tests/programs cannot see: the syntax tree, the IR, and the library as a
// whole.
#include <gmock/gmock.h>

#include <nlohmann/json.hpp>
#include <regex>

#include "compiler/check/builtins/builtin.h"
#include "compiler/check/check.h"
#include "compiler/check/program/library.h"
#include "compiler/ir/query.h"
#include "compiler/ir/verifier.h"
#include "runtime/support/files.h"

namespace tile {
namespace {

using testing::HasSubstr;

std::string tree_of(const std::string& expression) {
  Diagnostics diagnostics;
  const auto program =
      load_program_text("a.tile", "const C = " + expression + ";", {}, diagnostics);
  return program ? print_ast(*program) : diagnostics.render();
}

TEST(Syntax, HasRustsPrecedence) {
  EXPECT_THAT(tree_of("a || b && c == d | e ^ f & g << h + i * -j"),
              HasSubstr("(|| a (&& b (== c (| d (^ e (& f (<< g (+ h (* i (- j))))))))))"));
  EXPECT_THAT(tree_of("a - b - c / d / e"), HasSubstr("(- (- a b) (/ (/ c d) e))"));
}

TEST(Syntax, KeepsConstraints) {
  Diagnostics diagnostics;
  const auto program =
      load_program_text("a.tile", "fn f<T: float, I: integer = i32, N>() {}", {}, diagnostics);
  EXPECT_THAT(print_ast(*program),
              HasSubstr("(generic T (constraint float)) "
                        "(generic I (constraint integer) (default i32)) (generic N)"));
}

// How many ops of the kind the kernel has.
int count_ops(const std::string& text, ir::OpKind kind, const Bindings& bindings = {}) {
  Diagnostics diagnostics;
  const auto program = load_program_text("a.tile", text, {}, diagnostics);
  const auto kernel = program ? check_kernel(*program, "k", bindings, diagnostics) : std::nullopt;
  EXPECT_EQ(diagnostics.render(), "");
  if (!kernel) return -1;
  ir::verify(*kernel, "the checker");
  int count = 0;
  ir::walk(kernel->body, [&](const ir::Op& op) { count += op.kind == kind ? 1 : 0; });
  return count;
}

TEST(Checker, RunsALoopAtCompileTimeOnlyIfItHasNoOtherWork) {
  const auto loops = [](const std::string& body) {
    return count_ops("kernel k(n: i32) blocks(1) { var s = 0; " + body + " }", ir::OpKind::For);
  };
  EXPECT_EQ(loops("for i in 0..4 { s += i; } print(arange(s));"), 0);
  EXPECT_EQ(loops("for i in 0..4 { s += n; } print(s);"), 1);
  EXPECT_EQ(loops("for i in 0..2000000000 { s += i; } print(s);"), 1);
  EXPECT_EQ(loops("const for i in 0..4 { s += n; } print(s);"), 0);
}

TEST(Checker, BranchesForAndOnlyIfTheRightSideDoesMoreThanCompute) {
  const std::string start = "kernel k(x: tensor<i32>[N]) threads(N) { let i = tid(); ";
  EXPECT_EQ(count_ops(start + "print(i > 0 && i < 9); }", ir::OpKind::If), 0);
  EXPECT_EQ(count_ops(start + "print(i > 0 && x[i - 1] < 9); }", ir::OpKind::If), 1);
}

TEST(Checker, TakesAParameterFromADefineThenAnArgumentThenItsDefault) {
  const std::string text =
      "kernel k<N = 1>(x: tensor<i32>[N]) blocks(1) { const for _ in 0..N { print(); } }";
  const std::map<std::string, ArgumentType> arguments{{"x", {.shape = {2}}}};
  EXPECT_EQ(count_ops(text, ir::OpKind::Print, {{{"N", "1 + 2"}}, arguments}), 3);
  EXPECT_EQ(count_ops(text, ir::OpKind::Print, {{}, arguments}), 2);
  EXPECT_EQ(count_ops(text, ir::OpKind::Print), 1);
}

TEST(Prelude, ParsesPieceByPieceAndHidesNoBuiltin) {
  size_t found = 0;
  for (const std::string_view name : check::prelude_names()) {
    const check::Symbol& symbol = *check::find_in_prelude(name);
    found += symbol.overloads.size();
    for (const check::Definition& definition : symbol.overloads)
      EXPECT_EQ(definition.function->name.text, name);
    EXPECT_EQ(check::find_builtin(name), nullptr) << name;
  }
  EXPECT_GT(found, 0U);
}

TEST(EditorGrammar, NamesEveryKeywordTypeAndBuiltinConstant) {
  std::string patterns;
  const auto grammar = nlohmann::json::parse(read_file("editors/vscode/tile.tmLanguage.json"));
  for (const auto& rule : grammar.at("patterns")) patterns += rule.value("match", "");
  std::vector<std::string> words;
  const std::string syntax = read_file("grammar/Tile.g4");
  const std::regex keyword("\n\\w+ : '(\\w+)';");
  for (std::sregex_iterator match(syntax.begin(), syntax.end(), keyword), end; match != end;
       ++match)
    words.push_back(match->str(1));
  EXPECT_THAT(words, testing::Contains("while"));
  for (const std::string_view name : check::builtin_names()) {
    if (!check::is_private(name) && !check::find_builtin(name)->is<check::Function>())
      words.emplace_back(name);
  }
  for (const std::string& word : words)
    EXPECT_THAT(patterns, testing::ContainsRegex("[(|b]" + word + "[()|]"));
}

}  // namespace
}  // namespace tile
