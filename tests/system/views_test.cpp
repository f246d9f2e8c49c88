// Arguments that a host program can give and tilerun cannot: any strides, any alignment, and one
// view given twice. Both views lie in one pool, all of which is compared afterwards.
#include <fmt/format.h>

#include <array>
#include <numeric>

#include "compiler/driver/variants.h"
#include "tests/system/launch_test.h"

namespace tile {
namespace {

constexpr int64_t kRows = 6;
constexpr int64_t kColumns = 48;
constexpr int64_t kHalfPool = 1024;

constexpr const char* kSource = R"(
kernel points(x: tensor<i32>[M, N], y: mut tensor<i32>[M, N]) threads(M, N) {
  let (i, j) = tid();
  y[i, j] = 2 * x[i, j];
  y[i, j] += x[i, j];
}

kernel windows(x: tensor<i32>[M, N], y: mut tensor<i32>[M, N]) blocks(cdiv(M, 4), cdiv(N, 32)) {
  let (i, j) = tid();
  let w = y[4 * i +: 4, 32 * j +: 32];
  store(w, 2 * load(rebind(w, x)));
  store(w, load(w) + load(rebind(w, x)));
}

// Threads read what others have written.
kernel mirrors(x: tensor<i32>[6, 48], y: mut tensor<i32>[6, 48]) blocks(1) threads(96) {
  let down = 5 - arange(6);
  store(y, 2 * load(x));
  store(y[down], load(y[down]) + flip(load(x), 0));
}
)";

// In elements.
struct View {
  int64_t start, row_stride, column_stride;

  int64_t at(int64_t i, int64_t j) const { return start + i * row_stride + j * column_stride; }
};

constexpr auto kViews = std::to_array<View>({
    {0, kColumns, 1},
    {1, kColumns, 1},
    {4, kColumns + 1, 1},
    {0, 1, kRows},
    {2, 2 * kColumns, 2},
    {5 * kColumns, -kColumns, 1},
    {kColumns, kColumns, -1},
    {600, -1, -kRows},
});
constexpr auto kRepeatingViews = std::to_array<View>({{8, 0, 1}, {3, 1, 0}, {7, 0, 0}});

View in_second_half(View view) {
  view.start += kHalfPool;
  return view;
}

std::vector<std::pair<View, View>> view_pairs() {
  std::vector<std::pair<View, View>> pairs;
  for (const View& view : kViews) {
    pairs.emplace_back(view, in_second_half(kViews[0]));
    pairs.emplace_back(kViews[0], in_second_half(view));
    pairs.emplace_back(view, view);
  }
  for (const View& view : kRepeatingViews) pairs.emplace_back(view, in_second_half(kViews[0]));
  pairs.push_back({{0, 2 * kColumns, 2}, {1, 2 * kColumns, 2}});  // Interleaved.
  return pairs;
}

struct alignas(16) Pool : std::array<int32_t, 2 * kHalfPool> {
  Pool() {
    for (size_t i = 0; i < size(); ++i) (*this)[i] = static_cast<int32_t>(i * i + 1);
  }
};

// What each of the kernels computes.
Pool expected_for(View x, View y) {
  Pool pool;
  for (int64_t i = 0; i < kRows; ++i) {
    for (int64_t j = 0; j < kColumns; ++j) {
      pool[y.at(i, j)] = 2 * pool[x.at(i, j)];
      pool[y.at(i, j)] += pool[x.at(i, j)];
    }
  }
  return pool;
}

class ViewsTest : public LaunchTest {
 protected:
  using Launcher = std::function<void(const LaunchArguments&)>;

  ViewsTest() : LaunchTest(kSource) {}

  Pool run(const ir::Kernel& kernel, View x, View y, const Launcher& launch) const {
    Pool pool;
    const auto bytes = std::as_writable_bytes(std::span(pool.data(), pool.size()));
    std::optional<CudaBuffer> copy;
    if (device_.gpu()) copy.emplace(*device_.gpu(), bytes.size()).upload(bytes);
    const uint64_t base = copy ? copy->address() : reinterpret_cast<uint64_t>(pool.data());
    const std::array shape{kRows, kColumns};
    const std::array x_strides{4 * x.row_stride, 4 * x.column_stride};
    const std::array y_strides{4 * y.row_stride, 4 * y.column_stride};
    const std::array<LaunchArgument, 2> values{
        TensorArgument{ScalarType::I32, base + 4 * x.start, shape, x_strides},
        TensorArgument{ScalarType::I32, base + 4 * y.start, shape, y_strides}};
    launch({values, std::span(shape).first(kernel.sizes.size())});
    if (copy) copy->download(bytes);
    return pool;
  }

  void expect_right(const ir::Kernel& kernel, const Launcher& launch) const {
    for (const auto& [x, y] : view_pairs()) {
      EXPECT_TRUE(run(kernel, x, y, launch) == expected_for(x, y))
          << fmt::format("{}: x at {} by {}, {}; y at {} by {}, {}", kernel.name, x.start,
                         x.row_stride, x.column_stride, y.start, y.row_stride, y.column_stride);
    }
  }
};

TEST_P(ViewsTest, AreRightAheadOfTime) {
  for (const std::string& name : kernel_names(compilation_.program())) {
    const ir::Kernel kernel = compilation_.check(name, {});
    const auto module = load(kernel, ahead_of_time_variants(kernel));
    expect_right(kernel, [&](const LaunchArguments& arguments) { module->launch(0, arguments); });
  }
}

TEST_P(ViewsTest, AreRightJustInTime) {
  for (const std::string& name : kernel_names(compilation_.program())) {
    const ir::Kernel kernel = compilation_.check(name, {});
    const KernelManifest interface = compilation_.describe(kernel);
    std::unique_ptr<LoadedModule> module;
    expect_right(kernel, [&](const LaunchArguments& arguments) {
      module = load(kernel, variants_met_by(interface, arguments, 1));
      module->launch(0, arguments);
    });
  }
}

// A cluster's blocks would each write a part of the first tile, in no order with the second write.
class LargeViewTest : public LaunchTest {
 protected:
  LargeViewTest()
      : LaunchTest(R"(
        kernel fills(x: out tensor<i32>[N], y: out tensor<i32>[N]) blocks(1) {
          store(x[0 +: 40000], ones(i32, [40000]));
          y[N - 1] = 2;
        })") {}
};

TEST_P(LargeViewTest, IsWrittenInOrderWhenGivenTwice) {
  const std::array<int64_t, 1> shape{40000};
  const std::array<int64_t, 1> strides{4};
  std::vector<int32_t> data(shape[0]);
  const auto bytes = std::as_writable_bytes(std::span(data));
  std::optional<CudaBuffer> copy;
  if (device_.gpu()) copy.emplace(*device_.gpu(), bytes.size());
  const uint64_t address = copy ? copy->address() : reinterpret_cast<uint64_t>(data.data());
  const TensorArgument view{ScalarType::I32, address, shape, strides};
  const std::array<LaunchArgument, 2> values{view, view};
  const ir::Kernel kernel = compilation_.check("fills", {});
  load(kernel, ahead_of_time_variants(kernel))->launch(0, {values, shape});
  if (copy) copy->download(bytes);
  EXPECT_EQ(data.front(), 1);
  EXPECT_EQ(data.back(), 2);
}

// A GPU's module takes rows without gaps through shared memory, and must tell them from the others.
class OddRowsTest : public LaunchTest {
 protected:
  OddRowsTest()
      : LaunchTest(R"(
        kernel totals(x: tensor<i32>[M, 27], y: out tensor<i32>[M]) blocks(M) {
          y[tid()] = sum(load(x[tid()]));
        })") {}
};

TEST_P(OddRowsTest, AreRightInAModule) {
  const ir::Kernel kernel = compilation_.check("totals", {});
  const Variants variants = ahead_of_time_forms(kernel, device_.target(false));
  EXPECT_EQ(std::ranges::any_of(variants.forms, &Form::is_staged),
            device_.target(false).arch != nullptr);
  const auto module = load(kernel, variants);
  const std::array<int64_t, 2> shape{70, 27};
  const std::array<int64_t, 1> sum_strides{4};
  for (const auto [start, stride] : {std::pair(0, 27), {1, 27}, {0, 28}, {0, 31}}) {
    std::vector<int32_t> data(3000);
    constexpr int kSums = 2400;
    std::iota(data.begin(), data.end(), 0);
    const auto bytes = std::as_writable_bytes(std::span(data));
    std::optional<CudaBuffer> copy;
    if (device_.gpu()) copy.emplace(*device_.gpu(), bytes.size()).upload(bytes);
    const uint64_t base = copy ? copy->address() : reinterpret_cast<uint64_t>(data.data());
    const std::array<int64_t, 2> strides{4L * stride, 4};
    const auto rows = std::span(shape).first(1);
    const std::array<LaunchArgument, 2> values{
        TensorArgument{ScalarType::I32, base + 4L * start, shape, strides},
        TensorArgument{ScalarType::I32, base + 4L * kSums, rows, sum_strides}};
    module->launch(0, {values, rows});
    if (copy) copy->download(bytes);
    for (int row = 0; row < shape[0]; ++row)
      ASSERT_EQ(data[kSums + row], 27 * (start + row * stride + 13)) << start << ", " << stride;
  }
}

INSTANTIATE_TEST_SUITE_P(On, OddRowsTest, testing::ValuesIn(test_devices()),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(On, LargeViewTest, testing::ValuesIn(test_devices()),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(On, ViewsTest, testing::ValuesIn(test_devices()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace tile
