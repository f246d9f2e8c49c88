#include "runtime/cpu/interrupts.h"

#include <gtest/gtest.h>

#include <atomic>
#include <thread>

#include "runtime/cpu/cluster_runner.h"

namespace tile {
namespace {

// These launches do little but start and end, so some of the signals come as a fiber is entered.
TEST(Interrupts, MayComeAtAnyPointOfALaunch) {
  constexpr int kSignals = 3000;
  static int runs = 0;
  const Interruptible interruptible([] {});
  std::atomic<bool> is_done = false;
  const std::jthread sender([&, launcher = pthread_self()] {
    for (int i = 0; i < kSignals; ++i) {
      request_poll(launcher);
      std::this_thread::sleep_for(std::chrono::microseconds(10));
    }
    is_done = true;
  });
  const Entry entry{.threads = 1};
  int launches = 0;
  for (runs = 0; !is_done; ++launches)
    ClusterRunner(entry, [](const uint64_t*, CpuThread*) { ++runs; }, nullptr, nullptr).run(0, 1);
  EXPECT_EQ(runs, launches);
}

}  // namespace
}  // namespace tile
