#include "tests/system/test_devices.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <iterator>

#include "runtime/cuda/cuda_device.h"
#include "tests/support/scratch_folder.h"
#include "tests/system/tool_runner.h"

namespace tile {

std::vector<TestDevice> test_devices() {
  return {{"cpu", {"--device", "cpu"}},
          {"cpu_sm_80", {"--device", "cpu", "--arch", "sm_80"}},
          {"cpu_sm_90a", {"--device", "cpu", "--arch", "sm_90a"}},
          {"cuda", {"--device", "cuda"}}};
}

void DeviceTest::SetUp() {
  if (GetParam().name == "cuda" && cuda_device_count() == 0) GTEST_SKIP() << "skipped: no GPU";
}

std::vector<int64_t> DeviceTest::run_file(std::vector<std::string> arguments) {
  std::ranges::copy(GetParam().options, std::back_inserter(arguments));
  ToolResult result = run_tool(tilerun, arguments);
  EXPECT_EQ(result.status, kSuccess)
      << fmt::format("tilerun '{}'\n{}", fmt::join(arguments, "' '"), result.err);
  std::erase_if(result.out, [](char letter) { return letter == '[' || letter == ']'; });
  std::istringstream words(result.out);
  return {std::istream_iterator<int64_t>(words), std::istream_iterator<int64_t>()};
}

std::vector<int64_t> DeviceTest::run_source(const std::string& source,
                                            std::vector<std::string> values) {
  const ScratchFolder folder;
  values.insert(values.begin(), folder.write("generated.tile", source));
  return run_file(std::move(values));
}

}  // namespace tile
