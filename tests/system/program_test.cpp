// Runs each program under tests/programs on each device. tests/README.md describes their comments.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <set>

#include "runtime/cuda/cuda_device.h"
#include "runtime/support/files.h"
#include "tests/system/test_devices.h"
#include "tests/system/tool_runner.h"
#include "tools/tensor/text_cursor.h"

namespace tile {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

constexpr const char* kPrograms = "tests/programs";

struct ExpectedRun {
  Words arguments;
  std::optional<std::string> out;
  Words failures;
  Words devices;  // Empty for all.
  double tolerance = 0;
};

// At spaces that are outside brackets and quotes.
// What follows "// KEY:" and one space.
std::optional<std::string> directive(std::string_view line, std::string_view key) {
  line = TextCursor(line).rest();
  const std::string prefix = fmt::format("// {}:", key);
  if (!line.starts_with(prefix)) return {};
  return std::string(line.substr(std::min(prefix.size() + 1, line.size())));
}

std::vector<ExpectedRun> expected_runs(const std::string& source) {
  std::vector<ExpectedRun> runs;
  const auto last = [&]() -> ExpectedRun& {
    if (runs.empty()) throw std::runtime_error("an expectation comes before any `// run:`");
    return runs.back();
  };
  std::istringstream lines(source);
  for (std::string line; std::getline(lines, line);) {
    if (auto text = directive(line, "run")) runs.push_back({split_arguments(*text)});
    if (auto text = directive(line, "out")) last().out = last().out.value_or("") + *text + '\n';
    if (auto text = directive(line, "fails")) last().failures.push_back(*text);
    if (auto text = directive(line, "only")) last().devices = split_arguments(*text);
    if (auto text = directive(line, "tolerance")) last().tolerance = std::stod(*text);
  }
  return runs;
}

// Whether the texts differ only in numbers that are close.
bool is_near(std::string_view actual, std::string_view expected, double tolerance) {
  TextCursor a(actual);
  TextCursor e(expected);
  while (!e.rest().empty()) {
    const std::string_view got = a.take_word();
    const std::string_view wanted = e.take_word();
    const auto x = parse_number<double>(got);
    const auto y = parse_number<double>(wanted);
    const bool close =
        x && y && std::isfinite(*y) && std::abs(*x - *y) <= tolerance * std::max(1.0, std::abs(*y));
    if (got != wanted && !close) return false;
    if (!wanted.empty()) continue;
    const char mark = e.rest().front();
    if (!e.take(mark) || !a.take(mark)) return false;
  }
  return a.rest().empty();
}

void check_run(const std::string& path, const ExpectedRun& run, const TestDevice& device) {
  Words arguments{path};
  arguments.insert(arguments.end(), run.arguments.begin(), run.arguments.end());
  arguments.insert(arguments.end(), device.options.begin(), device.options.end());
  SCOPED_TRACE(fmt::format("tilerun '{}'", fmt::join(arguments, "' '")));

  const ToolResult result = run_tool(tilerun, arguments);
  ASSERT_EQ(result.status, run.failures.empty() ? kSuccess : kUserError) << result.err;
  for (const std::string& fragment : run.failures) {
    EXPECT_THAT(result.err, testing::HasSubstr(fragment));
  }
  if (run.out && !(run.tolerance > 0 && is_near(result.out, *run.out, run.tolerance))) {
    EXPECT_EQ(result.out, *run.out);
  }
}

class ProgramTest : public testing::Test {
 public:
  ProgramTest(std::string path, TestDevice device)
      : path_(std::move(path)), device_(std::move(device)) {}

  void TestBody() override {
    if (device_.name.starts_with("cuda") && cuda_device_count() == 0)
      GTEST_SKIP() << "skipped: no GPU";
    const std::string source = read_file(path_);
    for (const ExpectedRun& run : expected_runs(source)) {
      const auto has = [&](const char* option) {
        return std::ranges::count(run.arguments, option) > 0;
      };
      const bool checks_gradients = (has("--grad") || has("--tangent")) && has("--check");
      ASSERT_TRUE(run.out || !run.failures.empty() || checks_gradients ||
                  source.find("assert(") != std::string::npos)
          << "a run needs `// out:`, `// fails:`, a derivative's `--check` or an assert";
      if (applies(run)) check_run(path_, run, device_);
    }
  }

 private:
  bool applies(const ExpectedRun& run) const {
    const std::vector<TestDevice> devices = test_devices();
    for (const std::string& name : run.devices) {
      EXPECT_EQ(std::ranges::count(devices, name, &TestDevice::name), 1) << "no device " << name;
    }
    return run.devices.empty() || std::ranges::count(run.devices, device_.name) > 0;
  }

  std::string path_;
  TestDevice device_;
};

// Files with no `// run:` are there to be imported.
std::set<fs::path> program_paths() {
  std::set<fs::path> paths;
  std::error_code missing;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(kPrograms, missing)) {
    const fs::path& path = entry.path();
    if (path.extension() == ".tile" && read_file(path).find("// run:") != std::string::npos) {
      paths.insert(path);
    }
  }
  return paths;
}

size_t register_programs() {
  const std::set<fs::path> paths = program_paths();
  std::vector<TestDevice> devices = test_devices();
  // Its PTX does in several instructions much that later GPUs do in one.
  devices.push_back({"cuda_sm_75", {"--device", "cuda", "--arch", "sm_75"}});
  for (const TestDevice& device : devices) {
    for (const fs::path& path : paths) {
      const std::string name = path.lexically_relative(kPrograms).replace_extension();
      testing::RegisterTest(("programs_" + device.name).c_str(), name.c_str(), nullptr, nullptr,
                            path.c_str(), 1, [=] { return new ProgramTest(path, device); });
    }
  }
  return paths.size();
}

const size_t kProgramCount = register_programs();

TEST(ProgramHarness, FindsThePrograms) {
  EXPECT_GT(kProgramCount, 0U) << "run the tests from the repository's root";
}

TEST(ProgramHarness, ToleratesOnlyCloseNumbers) {
  EXPECT_TRUE(is_near("y: f32[2] = [1.00001 1e-07]\n", "y: f32[2] = [1 0]\n", 1e-4));
  EXPECT_FALSE(is_near("[1.01 0]", "[1 0]", 1e-4));
  EXPECT_FALSE(is_near("[1 0 0]", "[1 0]", 1e-4));
  EXPECT_FALSE(is_near("[1]", "[1 0]", 1e-4));
  EXPECT_FALSE(is_near("[nan]", "[1]", 1e-4));
  EXPECT_FALSE(is_near("[1]", "[inf]", 1e-4));
}

}  // namespace
}  // namespace tile
