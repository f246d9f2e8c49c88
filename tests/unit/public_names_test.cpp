// Whatever a program can name must keep working, so nothing may be offered by accident.
#include <gmock/gmock.h>

#include <regex>
#include <set>

#include "compiler/check/entry.h"
#include "compiler/check/program/program.h"
#include "runtime/support/files.h"

namespace tile {
namespace {

// The words that a page sets as code, outside its blocks.
std::set<std::string> words_in(const std::string& page) {
  const std::string text = read_file(page);
  const std::regex code("`[^`\n]+`");
  const std::regex word(R"(\w+)");
  std::set<std::string> words;
  for (std::sregex_token_iterator span(text.begin(), text.end(), code), end; span != end; ++span)
    words.insert(std::sregex_token_iterator(span->first, span->second, word), {});
  return words;
}

TEST(PublicNames, OfThePreludeAreInTheManual) {
  std::set<std::string> documented = words_in("docs/language.md");
  documented.merge(words_in("docs/pipelines.md"));
  documented.merge(words_in("docs/structures.md"));
  Diagnostics diagnostics;
  ir::Kernel kernel;
  const CheckedEntry entry = check_entry(nullptr, {}, kernel, diagnostics).value();
  EXPECT_THAT(entry.names, testing::Contains("matmul"));
  for (const std::string& name : entry.names) EXPECT_TRUE(documented.contains(name)) << name;
}

TEST(PublicNames, OfTheAlgorithmsAreInTheManual) {
  const std::set<std::string> documented = words_in("docs/algorithms.md");
  Diagnostics diagnostics;
  const auto program = load_program_text("k.tile", "import algorithms;", {}, diagnostics);
  const check::Module& module = program->main();
  EXPECT_TRUE(module.visible_kernels.contains("device_sum"));
  for (const check::Symbols* symbols : {&module.visible, &module.visible_kernels}) {
    for (const auto& [name, symbol] : *symbols)
      EXPECT_TRUE(documented.contains(std::string(name))) << name;
  }
}

TEST(PublicNames, OfTheOtherModulesAreInTheManual) {
  std::set<std::string> documented = words_in("docs/simulation.md");
  documented.merge(words_in("docs/algorithms.md"));
  documented.merge(words_in("docs/gradients.md"));
  Diagnostics diagnostics;
  const auto program = load_program_text(
      "k.tile", "import linalg; import fft; import spatial; import online_softmax;", {},
      diagnostics);
  const check::Module& module = program->main();
  EXPECT_TRUE(module.visible.contains("svd"));
  for (const check::Symbols* symbols : {&module.visible, &module.visible_kernels}) {
    for (const auto& [name, symbol] : *symbols)
      EXPECT_TRUE(name == "*" || documented.contains(std::string(name))) << name;
  }
}

TEST(PublicNames, OfQuantizationAreInTheManual) {
  const std::set<std::string> documented = words_in("docs/quantization.md");
  Diagnostics diagnostics;
  const auto program = load_program_text("k.tile", "import quantization;", {}, diagnostics);
  EXPECT_TRUE(program->main().visible.contains("pack_int4"));
  for (const auto& [name, symbol] : program->main().visible)
    EXPECT_TRUE(documented.contains(std::string(name))) << name;
}

}  // namespace
}  // namespace tile
