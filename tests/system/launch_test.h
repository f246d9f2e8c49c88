#pragma once

#include "compiler/driver/compilation.h"
#include "compiler/driver/device.h"
#include "tests/system/test_devices.h"

namespace tile {

// For tests that compile and launch as a host program does, without tilerun.
class LaunchTest : public DeviceTest {
 protected:
  explicit LaunchTest(const char* source)
      : compilation_({"test.tile", source, {}},
                     [](const Diagnostic& fault) { ADD_FAILURE() << fault.message; }) {}

  void SetUp() override {
    DeviceTest::SetUp();
    if (IsSkipped()) return;
    device_ = GetParam().name == "cuda" ? Device::cuda()
                                        : Device::cpu(arch_named(GetParam().options.back()));
  }

  std::unique_ptr<LoadedModule> load(const ir::Kernel& kernel, Variants variants) {
    const KernelRequest request{&kernel, std::move(variants)};
    return device_.load(compilation_.generate({&request, 1}, {.target = device_.target(false)}),
                        false);
  }

  Device device_ = Device::cpu();
  Compilation compilation_;
};

}  // namespace tile
