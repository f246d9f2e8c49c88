// Compiles and runs programs on seeded layouts. unit/exchange_plan_test.cpp tries many more plans.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <map>
#include <set>

#include "compiler/driver/compilation.h"
#include "runtime/cpu/cpu_module.h"
#include "tests/support/exchanges.h"
#include "tests/support/layouts.h"
#include "tests/system/test_devices.h"
#include "tools/run/kernel_run.h"

namespace tile {
namespace {

using Requests = std::vector<ExchangeRequest>;

constexpr int64_t kMostItems = 32;  // More only take longer to compile.
constexpr uint64_t kMixer = 0x9E3779B97F4A7C15;

// Each thread prints one number that depends on all of its items and their order.
constexpr std::string_view kHelpers = R"(
fn source(T, x, extents, L) {
  let numbers = load(window(reshape(x[0:prod(extents)], extents), extents, layout = L));
  return T(u64(numbers + 1) * 0x9E3779B97F4A7C15);
}
fn show<T, I>(values: array<T>[I]) {
  var digest = u64(0);
  const for i in 0..I { digest = (digest + u64(values[i])) * 0x9E3779B97F4A7C15; }
  print(i64(digest));
}
)";

int64_t expected_digest(const ExchangeRequest& request, int thread) {
  const uint64_t mask = UINT64_MAX >> (64 - 8 * request.element_bytes);
  uint64_t digest = 0;
  for (int item = 0; item < request.to.item_count(); ++item) {
    const int64_t element = std::max<int64_t>(expected_element(request, thread, item), -1);
    digest = (digest + ((element + 1) * kMixer & mask)) * kMixer;
  }
  return static_cast<int64_t>(digest);
}

std::string moved(const ExchangeRequest& request) {
  std::string tile = fmt::format("source(u{}, x, {}, {})", 8 * request.element_bytes,
                                 request.from_shape, to_string(request.from));
  std::vector<std::string> ranges;
  switch (request.map.kind) {
    case IndexMap::Kind::Identity:
      return tile;
    case IndexMap::Kind::Reshape:
      return fmt::format("reshape({}, {})", tile, request.to_shape);
    case IndexMap::Kind::Flip:
      return fmt::format("flip({}, {})", tile, request.map.axis);
    case IndexMap::Kind::Slice:
      break;
  }
  for (size_t axis = 0; axis < request.to_shape.size(); ++axis) {
    ranges.push_back(fmt::format("{} +: {}", request.map.origin[axis], request.to_shape[axis]));
  }
  return fmt::format("{}[{}]", tile, fmt::join(ranges, ", "));
}

std::string program_of(const Requests& requests) {
  std::string body;
  for (const ExchangeRequest& request : requests) {
    body += fmt::format("show(local(exchange({}, {})));\n", moved(request), to_string(request.to));
  }
  return fmt::format("{}kernel main(x: tensor<i32>[1024]) blocks(1) threads({}) {{\n{}}}\n",
                     kHelpers, requests.front().block_threads, body);
}

Requests draw(size_t count, const std::function<ExchangeRequest()>& next) {
  Requests requests;
  while (requests.size() < count) {
    ExchangeRequest request = next();
    if (std::max(request.from.item_count(), request.to.item_count()) > kMostItems) continue;
    requests.push_back(std::move(request));
  }
  return requests;
}

class RandomLayouts : public DeviceTest {
 protected:
  // Every third run also looks for races.
  std::vector<std::string> sometimes_checked(std::vector<std::string> arguments) {
    if (++runs_ % 3 == 0) arguments.emplace_back("--check");
    return arguments;
  }

  void expect_delivery(const Requests& requests) {
    const std::vector<int64_t> digests =
        run_source(program_of(requests), sometimes_checked({"x=arange(1024)"}));
    const int threads = requests.front().block_threads;
    ASSERT_EQ(digests.size(), requests.size() * threads);
    for (size_t i = 0; i < requests.size(); ++i) {
      int wrong = 0;
      for (int thread = 0; thread < threads; ++thread) {
        if (digests[i * threads + thread] != expected_digest(requests[i], thread)) ++wrong;
      }
      EXPECT_EQ(wrong, 0) << spell(requests[i]);
    }
  }

  // Runs a program that checks itself, and whose parameters programs/collectives/cases.tile names.
  void run_collective(const std::string& name, int trials,
                      const std::function<std::vector<std::string>(const Shape&, int)>& more) {
    while (trials > 0 && !HasFailure()) {
      const int threads = random_choice(random_, {1, 6, 24, 32, 35, 48, 64, 96, 128});
      const int64_t axis = random_between(random_, 0, 1);
      Shape shape(2, random_between(random_, 1, 7));
      shape[axis] = random_between(random_, 1, 70);
      const Layout layout = random_layout(random_, shape, threads);
      if (layout.item_count() > kMostItems / 4) continue;
      std::vector<std::string> arguments = more(shape, threads);
      arguments.insert(
          arguments.begin(),
          {fmt::format("tests/programs/collectives/{}.tile", name), fmt::format("M={}", shape[0]),
           fmt::format("N={}", shape[1]), fmt::format("AXIS={}", axis),
           fmt::format("THREADS={}", threads), "L=" + to_string(layout)});
      run_file(sometimes_checked(std::move(arguments)));
      --trials;
    }
  }

  std::string random_type() {
    return random_choice(random_, {"T=u8", "T=i16", "T=bf16", "T=i32", "T=f32", "T=f64"});
  }

  int runs_ = 0;
  // Each device gets cases of its own. --gtest_shuffle with --gtest_repeat tries others.
  std::mt19937 random_{
      GetParam().name.size() +
      (GTEST_FLAG_GET(shuffle) ? 16 * testing::UnitTest::GetInstance()->random_seed() : 0)};
};

TEST_P(RandomLayouts, ExchangeReshapeSliceAndFlip) {
  for (const int threads : {6, 32, 35, 48, 64, 96}) {
    expect_delivery(draw(24, [&] {
      using enum IndexMap::Kind;
      return random_request(random_, random_choice(random_, {Identity, Reshape, Slice, Flip}),
                            threads);
    }));
  }
}

TEST_P(RandomLayouts, ExchangePowersOfTwo) {
  for (const int threads : {32, 64, 128}) {
    expect_delivery(draw(24, [&] { return random_binary_request(random_, threads); }));
  }
}

TEST_P(RandomLayouts, Scan) {
  run_collective("scan", 10, [](const Shape&, int) { return std::vector<std::string>(); });
}

TEST_P(RandomLayouts, GatherAndScatter) {
  run_collective("gather_scatter", 16, [&](const Shape& shape, int threads) {
    return std::vector{random_type(), "K=" + to_string(random_layout(random_, shape, threads))};
  });
}

TEST_P(RandomLayouts, Sort) {
  run_collective("sort", 5, [&](const Shape&, int) {
    return std::vector<std::string>{random_type(),
                                    random_choice(random_, {"DOWN=true", "DOWN=false"})};
  });
}

INSTANTIATE_TEST_SUITE_P(On, RandomLayouts, testing::ValuesIn(test_devices()),
                         testing::PrintToStringParamName());

// Stands in for the race checker, to which checked code reports the addresses that it really uses.
class BankRecorder {
 public:
  // The 4-byte words that one pass over the banks should serve.
  using Passes = std::map<std::tuple<uint32_t, MemoryUse, int, int>, std::set<uintptr_t>>;

  static Passes record(const std::string& source) {
    Compilation compilation({"generated.tile", source, {}},
                            [](const Diagnostic& found) { ADD_FAILURE() << render(found); });
    const ir::Kernel kernel = compilation.check("main", {});
    const KernelManifest interface = compilation.describe(kernel);
    const Device device = Device::cpu(arch_named("sm_80"));
    const KernelRequest request{&kernel, {.own = {Assumptions()}}};
    const Generated code = compilation.generate({&request, 1}, {.target = device.target(true)});

    const Entry& entry = code.manifest.kernels.front().entries.front();
    BankRecorder recorder(code.cpu_code->find(entry.symbol), entry.shared_bytes);
    current_ = &recorder;
    std::stringstream unused;
    const HostArguments host = read_arguments(interface, open_values({{"x", "arange(1024)"}}, 0), 1,
                                              {unused, unused, unused});
    const CpuModule module(code.manifest, [](const std::string&) { return &enter; });
    EXPECT_TRUE(KernelRun(device, interface, host).launch(module, 0).faults.empty());
    current_ = nullptr;
    return recorder.passes_;
  }

 private:
  BankRecorder(CpuEntry entry, int shared_bytes) : entry_(entry), shared_bytes_(shared_bytes) {}

  static void enter(const uint64_t* arguments, CpuThread* thread) {
    current_->services_ = *thread->services;
    current_->services_.access = &access;
    thread->services = &current_->services_;
    current_->entry_(arguments, thread);
  }

  // With no excess, the lanes that store or load for one exchange all do so equally often.
  static void access(CpuThread* thread, const void* address, uint32_t bytes, MemoryUse use,
                     uint32_t site) {
    const uintptr_t offset =
        reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(thread->shared);
    if (offset >= current_->shared_bytes_) return;
    const int turn = current_->turns_[{site, use, thread->thread}]++;
    const int lanes_together = std::min(32, 128 / static_cast<int>(bytes));
    auto& words = current_->passes_[{site, use, turn, thread->thread / lanes_together}];
    for (uintptr_t byte = 0; byte < bytes; byte += 4) words.insert((offset + byte) / 4);
  }

  static inline BankRecorder* current_ = nullptr;
  CpuEntry entry_;
  uintptr_t shared_bytes_;
  CpuServices services_{};
  std::map<std::tuple<uint32_t, MemoryUse, int>, int> turns_;
  Passes passes_;
};

int count_conflicts(const BankRecorder::Passes& passes) {
  int conflicts = 0;
  for (const auto& [pass, words] : passes) {
    std::set<uintptr_t> banks;
    for (const uintptr_t word : words) banks.insert(word % 32);
    if (banks.size() < words.size()) ++conflicts;
  }
  return conflicts;
}

TEST(BankConflicts, AreCountedWhereTheyExist) {
  EXPECT_EQ(count_conflicts(BankRecorder::record(R"(
      kernel main(x: tensor<i32>[1024]) blocks(1) threads(32) {
        let s = shared(i32, [64]);
        print(s[2 * thread_index()]);
      })")),
            1);
}

TEST(BankConflicts, NoneInCompiledExchangesOfPowersOfTwo) {
  for (const int threads : {32, 64, 128}) {
    std::mt19937 random(threads);
    const Requests requests = draw(40, [&] { return random_binary_request(random, threads); });
    const BankRecorder::Passes passes = BankRecorder::record(program_of(requests));
    EXPECT_GT(passes.size(), 100U);
    EXPECT_EQ(count_conflicts(passes), 0) << threads << " threads";
  }
}

}  // namespace
}  // namespace tile
