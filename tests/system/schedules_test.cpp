// The algorithms whose blocks wait for each other, with blocks that start and overtake at random.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>

#include "compiler/driver/compilation.h"
#include "compiler/driver/device.h"
#include "compiler/driver/variants.h"
#include "runtime/cpu/cpu_module.h"

namespace tile {
namespace {

constexpr const char* kSource = R"(
import algorithms;
pipeline scan(x: tensor<i64>[N], y: out tensor<i64>[N]) { launch device_scan(x, y); }
pipeline select(x: tensor<i64>[N], y: out tensor<i64>[N]) {
  launch device_select(x, y[:N - 1], y[N - 1], keep = |v| v % 2 == 0);
}
pipeline sort(x: tensor<i64>[N], y: out tensor<i64>[N]) {
  launch device_sort(reshape(bitcast(u16, x), [4 * N]), reshape(bitcast(u16, y), [4 * N]));
}
kernel arrivals(x: tensor<i64>[N], y: mut tensor<i64>[N]) blocks(8) {
  for _ in 0..20 { y[1 + atomic_add(y[0], 1)] = tid(); }
}
)";

using Numbers = std::vector<int64_t>;

class SchedulesTest : public testing::Test {
 protected:
  void load(const char* kernel, int64_t length) {
    std::mt19937_64 random(length);
    for (int64_t i = 0; i < length; ++i) x_.push_back(static_cast<int64_t>(random() >> 24));
    y_.resize(length);
    shape_ = {length};
    for (const Numbers* each : {&x_, &y_}) {
      values_.emplace_back(TensorArgument{ScalarType::I64, reinterpret_cast<uint64_t>(each->data()),
                                          shape_, stride_});
    }
    const ir::Kernel checked = compilation_.check(kernel, {});
    const KernelRequest request{
        &checked, variants_met_by(compilation_.describe(checked), {values_, shape_}, 1)};
    const Device device = Device::cpu();
    module_ =
        device.load(compilation_.generate({&request, 1}, {.target = device.target(true)}), true);
  }

  Numbers run(ScheduleSetting schedule) {
    std::ranges::fill(y_, 0);
    std::vector<uint64_t> report(sizeof(ReportHeader));
    std::vector<std::byte> workspace(module_->workspace_bytes(0, {values_, {}}), std::byte{0xCD});
    static_cast<CpuModule&>(*module_).follow(schedule);
    module_->launch(0, {values_, {}},
                    {.report = reinterpret_cast<uint64_t>(report.data()),
                     .workspace = reinterpret_cast<uint64_t>(workspace.data()),
                     .workspace_bytes = workspace.size()});
    return y_;
  }

  void expect_always(const Numbers& expected) {
    for (const int workers : {1, 2, 3, 5, 12, 13}) {
      EXPECT_TRUE(run({static_cast<uint64_t>(workers), workers}) == expected)
          << workers << " workers";
    }
  }

  Numbers x_;

 private:
  Compilation compilation_{{"test.tile", kSource, {}},
                           [](const Diagnostic& fault) { ADD_FAILURE() << fault.message; }};
  Numbers y_;
  Numbers shape_;
  Numbers stride_{sizeof(int64_t)};
  std::vector<LaunchArgument> values_;
  std::unique_ptr<LoadedModule> module_;
};

TEST_F(SchedulesTest, InterleaveBlocksByTheirSeed) {
  load("arrivals", 161);
  const auto turns = [](Numbers order) {
    return std::unique(order.begin() + 1, order.end()) - order.begin() - 1;
  };
  EXPECT_EQ(turns(run({1, 1})), 8);
  EXPECT_GT(turns(run({1, 8})), 8);
  EXPECT_EQ(run({1, 8}), run({1, 8}));
  EXPECT_NE(run({1, 8}), run({2, 8}));
}

TEST_F(SchedulesTest, Scan) {
  load("scan", 60001);
  Numbers expected(x_.size());
  std::partial_sum(x_.begin(), x_.end(), expected.begin());
  expect_always(expected);
}

TEST_F(SchedulesTest, Select) {
  load("select", 60001);
  Numbers expected(x_.size());
  const auto end =
      std::ranges::copy_if(x_, expected.begin(), [](int64_t v) { return v % 2 == 0; }).out;
  expected.back() = end - expected.begin();
  expect_always(expected);
}

TEST_F(SchedulesTest, Sort) {
  load("sort", 25001);
  std::vector<uint16_t> keys(4 * x_.size());
  std::memcpy(keys.data(), x_.data(), std::span(x_).size_bytes());
  std::ranges::sort(keys);
  Numbers expected(x_.size());
  std::memcpy(expected.data(), keys.data(), std::span(keys).size_bytes());
  expect_always(expected);
}

}  // namespace
}  // namespace tile
