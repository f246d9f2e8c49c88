// The devices that programs are tested on.
#pragma once

#include <gtest/gtest.h>

#include <string>
#include <vector>

namespace tile {

struct TestDevice {
  std::string name;
  std::vector<std::string> options;

  friend std::ostream& operator<<(std::ostream& out, const TestDevice& device) {
    return out << device.name;
  }
};

std::vector<TestDevice> test_devices();

// For tests that make their own programs. It skips `cuda` where there is no GPU.
class DeviceTest : public testing::TestWithParam<TestDevice> {
 protected:
  void SetUp() override;

  // These expect `tilerun` to succeed, and give the whole numbers that it prints.
  static std::vector<int64_t> run_file(std::vector<std::string> arguments);
  static std::vector<int64_t> run_source(const std::string& source,
                                         std::vector<std::string> values = {});
};

}  // namespace tile
