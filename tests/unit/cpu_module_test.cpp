// The CPU launcher, with C++ in the place of generated code.
#include "runtime/cpu/cpu_module.h"

#include <array>
#include <atomic>

#include "runtime/abi/tensor_map.h"
#include "tests/unit/runtime_fixtures.h"

namespace tile {
namespace {

using testing::Each;
using testing::HasSubstr;

struct Thread {
  CpuThread* self;
  const CpuServices& call = *self->services;
  int index = self->thread;
  int64_t block = self->block;
  int* shared = static_cast<int*>(self->shared);

  // Reads are at site 0, writes at 1 and atomics at 2.
  template <class T>
  T& use(T& memory, MemoryUse how) const {
    call.access(self, &memory, sizeof memory, how, static_cast<uint32_t>(how));
    return memory;
  }
  template <class T>
  void read(T& memory) const {
    use(memory, MemoryUse::Read);
  }
  template <class T>
  void write(T& memory) const {
    use(memory, MemoryUse::Write) = 1;
  }
};

using Body = std::function<void(const Thread&)>;

Entry fibers(int threads, int cluster = 1) { return {"k", threads, cluster, 4096, true}; }

void launch(const Entry& entry, int64_t blocks, const Body& body, bool check = false) {
  const KernelManifest kernel{
      .registers = 2,
      .launch_steps = {constant_step(0, ScalarType::I64, blocks),
                       constant_step(1, ScalarType::I64, reinterpret_cast<uint64_t>(&body)),
                       {.kind = Step::Kind::Launch, .operands = {0, 1}}},
      .entries = {entry},
      .sites = {{Site::Kind::Access, "read"},
                {Site::Kind::Access, "write"},
                {Site::Kind::Access, "atomic"}}};
  const CpuEntry function = [](const uint64_t* arguments, CpuThread* thread) {
    (*reinterpret_cast<const Body*>(arguments[0]))({thread});
  };
  CpuModule({"", {kernel}}, [&](const std::string&) { return function; }, check).launch(0, {});
}

// What --check says, or nothing.
std::string check(const Entry& entry, int64_t blocks, const Body& body) try {
  launch(entry, blocks, body, true);
  return "";
} catch (const UserError& error) {
  return error.what();
}

TEST(CpuModule, RunsEachPlainBlockOnce) {
  std::vector<int> visits(1001);
  launch({"k", 64}, 1001, [&](const Thread& t) {
    for (int64_t block = t.block; block < t.self->block_end; ++block) ++visits[block];
  });
  EXPECT_THAT(visits, Each(1));
}

TEST(CpuModule, GivesTheStackThatIsAskedFor) {
  constexpr int kBytes = 20 << 20;
  int sum = 0;
  launch({.stack_bytes = kBytes}, 1, [&](const Thread&) {
    std::array<volatile char, kBytes> big;
    big.front() = 1;
    big.back() = 2;
    sum = big.front() + big.back();
  });
  EXPECT_EQ(sum, 3);
}

TEST(CpuModule, BarriersOrderSharedMemory) {
  std::vector<int> errors(9 * 100, -1);
  launch(fibers(100), 9, [&](const Thread& t) {
    int value = t.index;
    for (int round = 0; round < 3; ++round) {
      t.shared[t.index] = value;
      t.call.barrier(t.self);
      value = t.shared[(t.index + 1) % 100];
      t.call.barrier(t.self);
    }
    errors[t.block * 100 + t.index] = value - (t.index + 3) % 100;
  });
  EXPECT_THAT(errors, Each(0));
}

TEST(CpuModule, WarpCallsWorkInAShortLastWarp) {
  std::array<std::array<uint32_t, 4>, 40> got{};
  launch(fibers(40), 1, [&](const Thread& t) {
    const uint32_t next = t.call.shuffle(t.self, t.index, (t.index + 1) % 32);
    got[t.index] = {next, t.call.shuffle(t.self, next, 0), t.call.ballot(t.self, t.index & 2),
                    t.call.match_any(t.self, t.index / 4)};
  });
  EXPECT_THAT(got[31], testing::ElementsAre(0, 1, 0xCCCCCCCC, 0xF0000000));
  EXPECT_THAT(got[39], testing::ElementsAre(39, 33, 0xCC, 0xF0));
}

TEST(CpuModule, AClusterSharesItsMemory) {
  std::vector<int> seen(8);
  launch(fibers(33, 4), 8, [&](const Thread& t) {
    if (t.index == 32) *t.shared = static_cast<int>(t.block);
    t.call.cluster_barrier(t.self);
    seen[t.block] = *static_cast<int*>(t.call.cluster_shared(t.self, (t.block + 1) % 4));
  });
  EXPECT_THAT(seen, testing::ElementsAre(1, 2, 3, 0, 5, 6, 7, 4));
}

TEST(CpuModule, PollingLetsOthersRun) {
  std::atomic<int> turn = 63;
  launch(fibers(64), 1, [&](const Thread& t) {
    while (turn != t.index) t.call.yield(t.self);
    --turn;
  });
  EXPECT_EQ(turn, -1);
}

TEST(CpuModule, ReportsAMissedBarrier) {
  const Body body = [](const Thread& t) {
    if (t.index > 0) t.call.barrier(t.self);
  };
  EXPECT_THAT([&] { launch(fibers(8), 1, body); },
              testing::ThrowsMessage<std::logic_error>(HasSubstr("a barrier that 7 of 8 threads")));
}

TEST(CpuModule, ReportsLanesInDifferentCalls) {
  const Body body = [](const Thread& t) {
    t.index == 0 ? t.call.ballot(t.self, 1) : t.call.shuffle(t.self, 0, 0);
  };
  EXPECT_THAT([&] { launch(fibers(2), 1, body); },
              testing::ThrowsMessage<std::logic_error>(HasSubstr("deadlock")));
}

TEST(RaceChecker, FindsWritesOfTwoBlocks) {
  int cell = 0;
  EXPECT_THAT(check(fibers(1), 3, [&](const Thread& t) { t.write(cell); }),
              testing::MatchesRegex("write: race: block 1, thread 0 writes [^\n]*\n"
                                    "write: block 0, thread 0 writes it[^\n]*"));
}

TEST(RaceChecker, OnlyABarrierThatBothThreadsReachOrdersThem) {
  using Call = void (*CpuServices::*)(CpuThread*);
  const auto pass = [](int reader, Call between) {
    return check(fibers(64), 2, [&](const Thread& t) {
      if (t.index == 0) t.write(*t.shared);
      (t.call.*between)(t.self);
      if (t.index == reader) t.read(*t.shared);
    });
  };
  EXPECT_EQ(pass(40, &CpuServices::barrier), "");
  EXPECT_EQ(pass(40, &CpuServices::cluster_barrier), "");
  EXPECT_EQ(pass(1, &CpuServices::warp_barrier), "");
  EXPECT_THAT(pass(40, &CpuServices::warp_barrier), HasSubstr("race"));
  EXPECT_THAT(pass(1, &CpuServices::yield), HasSubstr("race"));
}

TEST(RaceChecker, FindsAWriteAfterManyReads) {
  EXPECT_THAT(check(fibers(64), 1,
                    [](const Thread& t) {
                      t.read(*t.shared);
                      if (t.index == 63) t.write(*t.shared);
                    }),
              HasSubstr("block 0, thread 63 writes shared memory"));
}

TEST(RaceChecker, TellsNeighbouringBytesApart) {
  std::array<char, 64> bytes{};
  EXPECT_EQ(check(fibers(64), 1, [&](const Thread& t) { t.write(bytes[t.index]); }), "");
}

TEST(RaceChecker, AcceptsDataPassedOnThroughAtomics) {
  int flag = 0;
  int data = 0;
  EXPECT_EQ(check(fibers(1), 3,
                  [&](const Thread& t) {
                    t.use(flag, MemoryUse::Atomic);
                    t.write(data);
                    ++t.use(flag, MemoryUse::Atomic);
                  }),
            "");
}

TEST(RaceChecker, FindsAPlainReadOfAnAtomicSum) {
  int sum = 0;
  EXPECT_THAT(check(fibers(1), 2,
                    [&](const Thread& t) {
                      if (t.block == 0) ++t.use(sum, MemoryUse::Atomic);
                      if (t.block == 1) t.read(sum);
                    }),
              HasSubstr("uses an atomic on it"));
}

TEST(RaceChecker, FindsAWaitThatNeverEnds) {
  int flag = 0;
  EXPECT_THAT(check(fibers(1), 1,
                    [&](const Thread& t) {
                      while (t.use(flag, MemoryUse::Atomic) == 0) t.call.yield(t.self);
                    }),
              HasSubstr("atomic: deadlock: block 0, thread 0 waits"));
}

// One warp fetches an 8 x 64 tile of f16 ones, and multiplies it by its transpose.
struct Pipeline {
  static constexpr uint64_t kBarrier = 2048;
  static constexpr uint64_t kDescriptor = uint64_t{1} << 62;  // Every 8 rows are the same 8.
  static constexpr uint64_t kOwnBlock = ~uint64_t{0};

  void call(HardwareCall what, std::vector<uint64_t> words = {}) const {
    t.call.hardware(t.self, what, words.data());
  }
  void fetch() const {
    if (t.index == 0) {
      call(HardwareCall::Arrive, {kBarrier, kOwnBlock, 1024});
      call(HardwareCall::TmaLoad, {0, reinterpret_cast<uint64_t>(&map), kBarrier, 0, 0, 0});
    }
    t.call.barrier(t.self);
  }
  void await_fetch(uint64_t parity) const { call(HardwareCall::AwaitPhase, {kBarrier, parity}); }
  void start_product() {
    call(HardwareCall::StartProduct,
         {static_cast<uint64_t>(ScalarType::F16), 8, 0, 0, 0,
          reinterpret_cast<uint64_t>(sums.data()), 0, kDescriptor, kDescriptor});
    call(HardwareCall::CommitProducts);
  }

  const Thread& t;
  const TensorMap& map;
  std::array<float, 4> sums{};
};

// What the hardware reports, or nothing.
std::string run_pipeline(const std::function<void(Pipeline&)>& steps) try {
  alignas(16) std::array<uint16_t, 512> ones;
  ones.fill(0x3C00);
  const TensorMap map{reinterpret_cast<uint64_t>(ones.data()), 2, 2, {64, 8}, {2, 128}, {64, 8}};
  launch(fibers(32), 1, [&](const Thread& t) {
    Pipeline pipeline{t, map};
    if (t.index == 0) pipeline.call(HardwareCall::InitBarrier, {Pipeline::kBarrier, 1});
    pipeline.fetch();
    steps(pipeline);
  });
  return "";
} catch (const std::logic_error& error) {
  return error.what();
}

TEST(Hardware, GivesAProductOnlyOnceItIsAwaited) {
  EXPECT_EQ(run_pipeline([](Pipeline& p) {
              p.await_fetch(0);
              p.start_product();
              p.call(HardwareCall::AwaitProducts, {1});
              EXPECT_THAT(p.sums, Each(0));
              p.call(HardwareCall::AwaitProducts, {0});
              EXPECT_THAT(p.sums, Each(16));
            }),
            "");
}

TEST(Hardware, ReportsAMissingWait) {
  EXPECT_THAT(run_pipeline([](Pipeline& p) { p.start_product(); }),
              HasSubstr("wgmma reads what a copy is still writing"));
  EXPECT_THAT(run_pipeline([](Pipeline& p) {
                p.await_fetch(0);
                p.start_product();
                p.t.call.barrier(p.t.self);
                p.fetch();
              }),
              HasSubstr("TMA overwrites what is still in use"));
}

TEST(Hardware, ReportsAWrongPhase) {
  EXPECT_THAT(run_pipeline([](Pipeline& p) {
                p.await_fetch(1);
                p.start_product();
              }),
              HasSubstr("has the wrong phase"));
  EXPECT_THAT(run_pipeline([](Pipeline& p) {
                p.await_fetch(0);
                p.await_fetch(1);
              }),
              HasSubstr("a phase of an mbarrier that never ends"));
}

}  // namespace
}  // namespace tile
