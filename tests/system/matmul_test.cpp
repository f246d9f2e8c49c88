// Products on arguments that tilerun cannot give, and over many launches.
#include <array>

#include "compiler/driver/variants.h"
#include "tests/system/launch_test.h"

namespace tile {
namespace {

constexpr const char* kSource = R"(
kernel doubled(a: tensor<f16>[M, K], b: tensor<f16>[K, N], c: out tensor<f16>[M, N])
    blocks(cdiv(M, 128), cdiv(N, 64)) {
  let (i, j) = tid();
  var acc = zeros(f32, [128, 64]);
  for k in 0..K step 64 { acc += matmul(load(a[i * 128 +: 128, k +: 64]), load(b[k +: 64, j * 64 +: 64])); }
  store(c[i * 128 +: 128, j * 64 +: 64], f16(acc + acc));
}
)";

// A matrix in the pool, in elements.
struct View {
  int64_t start;
  std::array<int64_t, 2> shape;
  std::array<int64_t, 2> strides;

  int64_t at(int64_t i, int64_t j) const { return start + i * strides[0] + j * strides[1]; }
};
using Views = std::array<View, 3>;

// All tensors lie in one, so a write outside c shows too.
using Pool = std::vector<uint16_t>;

uint16_t to_f16(double value) { return Scalar::from_double(ScalarType::F16, value).bits; }

Pool small_numbers(size_t count) {
  Pool pool(count);
  for (size_t i = 0; i < count; ++i) pool[i] = to_f16(static_cast<double>(i * i % 1009 % 3) - 1);
  return pool;
}

Pool expected_for(Pool pool, const Views& views) {
  std::vector<float> values;
  for (const uint16_t bits : pool) values.push_back(Scalar{ScalarType::F16, bits}.as_double());
  const auto& [a, b, c] = views;
  for (int64_t i = 0; i < c.shape[0]; ++i) {
    for (int64_t j = 0; j < c.shape[1]; ++j) {
      float sum = 0;
      for (int64_t k = 0; k < a.shape[1]; ++k) sum += values[a.at(i, k)] * values[b.at(k, j)];
      pool[c.at(i, j)] = to_f16(2 * sum);
    }
  }
  return pool;
}

class MatmulTest : public LaunchTest {
 protected:
  MatmulTest() : LaunchTest(kSource) {}

  Pool run(Pool pool, const Views& views,
           const std::function<void(const LaunchArguments&)>& launch) const {
    const auto bytes = std::as_writable_bytes(std::span(pool));
    std::optional<CudaBuffer> copy;
    if (device_.gpu()) copy.emplace(*device_.gpu(), bytes.size()).upload(bytes);
    const uint64_t base = copy ? copy->address() : reinterpret_cast<uint64_t>(pool.data());
    std::array<std::array<int64_t, 2>, 3> strides{};
    std::array<LaunchArgument, 3> values;
    for (size_t i = 0; i < views.size(); ++i) {
      strides[i] = {2 * views[i].strides[0], 2 * views[i].strides[1]};
      values[i] =
          TensorArgument{ScalarType::F16, base + 2 * views[i].start, views[i].shape, strides[i]};
    }
    const std::array sizes{views[0].shape[0], views[0].shape[1], views[1].shape[1]};
    launch({values, sizes});
    if (copy) copy->download(bytes);
    return pool;
  }

  ir::Kernel kernel_ = compilation_.check("doubled", {});
};

// Rows end within 16 bytes, though they start at multiples of that.
TEST_P(MatmulTest, TakesAnyStrides) {
  const View a{0, {67, 75}, {80, 1}};
  const View b{8000, {75, 53}, {64, 1}};
  const View c{16000, {67, 53}, {64, 1}};
  const auto cases = std::to_array<Views>({
      {a, b, c},
      {View{7000, a.shape, {-80, 1}}, View{8000, b.shape, {0, 1}}, c},
      {View{0, a.shape, {1, 72}}, View{8000, b.shape, {1, 80}}, View{16000, c.shape, {1, 72}}},
      {View{1, a.shape, {80, 1}}, b, View{23000, c.shape, {-64, 1}}},
  });
  const Pool pool = small_numbers(24000);
  const auto ahead = load(kernel_, ahead_of_time_variants(kernel_));
  for (const Views& views : cases) {
    SCOPED_TRACE(&views - cases.data());
    const Pool expected = expected_for(pool, views);
    EXPECT_TRUE(run(pool, views, [&](const auto& given) { ahead->launch(0, given); }) == expected);
    std::unique_ptr<LoadedModule> exact;
    EXPECT_TRUE(run(pool, views, [&](const auto& given) {
                  exact = load(kernel_, variants_met_by(compilation_.describe(kernel_), given, 1));
                  exact->launch(0, given);
                }) == expected);
  }
}

// The result is used at once, and each block takes several tiles.
TEST_P(MatmulTest, GivesTheSameAtEveryLaunch) {
  const int launches = device_.gpu() ? 1000 : 2;
  const int64_t rows = device_.gpu() ? 128 * 300 : 128 * 3;
  const Views views{View{0, {rows, 320}, {8, 1}}, View{0, {320, 16}, {16, 1}},
                    View{8 * rows + 8000, {rows, 16}, {16, 1}}};
  const Pool pool = small_numbers(24 * rows + 8000);
  const Pool expected = expected_for(pool, views);
  const auto module = load(kernel_, ahead_of_time_variants(kernel_));
  for (int launch = 0; launch < launches; ++launch) {
    ASSERT_TRUE(run(pool, views, [&](const auto& given) { module->launch(0, given); }) == expected)
        << "launch " << launch;
  }
}

INSTANTIATE_TEST_SUITE_P(On, MatmulTest, testing::ValuesIn(test_devices()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace tile
