// A plan must do just what the interpreter would, whatever launch it was made from.
#include <gmock/gmock.h>

#include <random>

#include "compiler/driver/compilation.h"
#include "runtime/launch/plan_cache.h"

namespace tile {
namespace {

constexpr const char* kSource = R"(
kernel product(a: tensor<f16>[M, K], b: tensor<f16>[K, N], c: out tensor<f16>[M, N], scale: f32)
    blocks(cdiv(M, 64)) {
  let i = tid();
  var sum = zeros(f32, [64, 64]);
  for k in 0..cdiv(K, 64) {
    sum = matmul(load(a[i * 64 +: 64, k * 64 +: 64]), load(b[k * 64 +: 64, 0 +: 64]), sum);
  }
  store(c[i * 64 +: 64, 0 +: 64], f16(scale * sum));
}
kernel show(x: tensor<f16>[N], count: i32) threads(count) { print(x[tid()]); }
pipeline main(a: tensor<f16>[N, N], c: out tensor<f16>[N, N], scale: f32, row: i32, count: i32) {
  let middle = zeroed(f16, [N, N]);
  launch product(a, a, middle, scale);
  launch product(a, middle, c, scale);
  launch show(c[row], count);
})";

struct Recorder : Launcher {
  explicit Recorder(const KernelManifest& kernel) : entries(kernel.entries) {}

  void launch(int entry, int64_t blocks, std::span<uint64_t> words) override {
    seen.insert(seen.end(), {static_cast<uint64_t>(entry), static_cast<uint64_t>(blocks)});
    seen.insert(seen.end(), words.begin(), words.end() - entries[entry].tensor_maps);
    for (const uint64_t word : words.last(entries[entry].tensor_maps)) {
      const auto& map = *reinterpret_cast<const TensorMap*>(word);
      seen.insert(seen.end(), {map.address, map.extents[0], map.strides[1]});
      ++maps;
    }
  }
  void zero(uint64_t address, uint64_t bytes) override {
    seen.insert(seen.end(), {address, bytes});
  }

  const std::vector<Entry>& entries;
  std::vector<uint64_t> seen;
  int maps = 0;
};

Manifest compile_main() {
  Compilation compilation({"test.tile", kSource, {}},
                          [](const Diagnostic& fault) { ADD_FAILURE() << fault.message; });
  const ir::Kernel kernel = compilation.check("main", {});
  const KernelRequest request{&kernel, ahead_of_time_variants(kernel)};
  return compilation.generate({&request, 1}, {.target = {false, arch_named("sm_90a")}}).manifest;
}

TEST(LaunchPlan, DoesWhatTheInterpreterWould) {
  const Manifest manifest = compile_main();
  const KernelManifest& kernel = manifest.kernels[0];
  EXPECT_THAT(scalars_handed_on(kernel), testing::ElementsAre(false, false, true, false, false));

  constexpr int kProcessors = 4;
  constexpr int kLaunches = 2000;
  const PlanCache plans(manifest, kProcessors);
  std::mt19937_64 random(1);
  const auto one_of = [&](int64_t a, int64_t b) { return random() % 2 == 0 ? a : b; };
  const auto somewhere = [&] { return (random() % (1 << 16) + 1) << 24; };
  int replays = 0;
  int maps = 0;
  for (int launch = 0; launch < kLaunches; ++launch) {
    const std::vector<int64_t> shape(2, one_of(64, 128));
    const std::vector<int64_t> strides{one_of(256, 258), 2};
    const bool overlap = launch % 4 == 0;
    const uint64_t a = overlap ? one_of(4096, 1 << 20) : somewhere() + one_of(0, 2);
    const uint64_t c = overlap ? 4096 : somewhere();
    const std::vector<LaunchArgument> values{TensorArgument{ScalarType::F16, a, shape, strides},
                                             TensorArgument{ScalarType::F16, c, shape, strides},
                                             Scalar{ScalarType::F32, random() >> 32},
                                             Scalar::from_int(ScalarType::I32, one_of(0, 3)),
                                             Scalar::from_int(ScalarType::I32, one_of(0, 300))};
    const uint64_t report = somewhere();
    const uint64_t workspace = somewhere() << 1 | uint64_t{1} << 44;

    const auto [plan, key] = plans.find_or_make(0, {values, {}});
    if (!plan) continue;
    Recorder interpreted(kernel);
    Recorder replayed(kernel);
    EXPECT_EQ(plan->workspace_bytes(),
              HostProgram(kernel, {values, {}}, kProcessors).run(interpreted, report, workspace));
    plan->replay(*key, replayed, report, workspace);
    ASSERT_EQ(replayed.seen, interpreted.seen) << "launch " << launch;
    ++replays;
    maps += replayed.maps;
  }
  EXPECT_GE(replays, kLaunches - 70);  // There are 64 keys, and a few overlaps by chance.
  EXPECT_GT(maps, 0);
}

}  // namespace
}  // namespace tile
