// Runs plans on a model of a block, whose values are the numbers of the source's elements.
#include "compiler/layout/exchange_plan.h"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <map>
#include <set>

#include "tests/support/exchanges.h"
#include "tests/support/layouts.h"

namespace tile {
namespace {

using Registers = std::vector<Shape>;  // By thread, then item.

Registers source_registers(const ExchangeRequest& request) {
  Registers registers(request.block_threads, Shape(request.from.item_count()));
  for (int thread = 0; thread < request.block_threads; ++thread) {
    for (size_t item = 0; item < registers[thread].size(); ++item) {
      registers[thread][item] =
          number_in(request.from_shape, request.from.coordinate(thread, item), kGarbage);
    }
  }
  return registers;
}

// A word's elements; just one, if it is not packed.
using Word = Shape;

Word run_step(const LanePlan& plan, const LaneStep& step,
              const std::vector<std::vector<Word>>& values, size_t thread) {
  size_t lane = thread % kWarpSize;
  const std::vector<Word>& own = values[thread];
  if (step.kind == LaneStep::Kind::Select) {
    return own[step.operands[(step.detail >> lane & 1) != 0 ? 0 : 1]];
  }
  if (step.kind == LaneStep::Kind::Unpack) return {own[step.operands[0]].at(step.detail)};
  if (step.kind == LaneStep::Kind::Shuffle) {
    size_t other = thread - lane + evaluate(plan.formulas[step.detail], lane);
    return other < values.size() ? values[other][step.operands[0]] : Word(4, kGarbage);
  }
  Word word;
  for (int operand : step.operands) word.push_back(own[operand].front());
  return word;
}

Registers run(const LanePlan& plan, const Registers& source) {
  std::vector<std::vector<Word>> values(source.size());
  for (size_t thread = 0; thread < source.size(); ++thread) {
    for (int64_t element : source[thread]) values[thread].push_back({element});
  }
  for (const LaneStep& step : plan.steps) {
    for (size_t thread = 0; thread < source.size(); ++thread) {
      values[thread].push_back(run_step(plan, step, values, thread));
    }
  }
  Registers result(source.size());
  for (size_t thread = 0; thread < source.size(); ++thread) {
    for (int value : plan.results) {
      result[thread].push_back(value < 0 ? kGarbage : values[thread][value].front());
    }
  }
  return result;
}

class SharedModel {
 public:
  SharedModel(const SharedPlan& plan, const ExchangeRequest& request)
      : plan_(plan), request_(request) {}

  Registers run(const Registers& source) {
    Registers result(source.size(), Shape(request_.to.item_count(), kGarbage));
    for (const SharedRound& round : plan_.rounds) {
      std::vector<std::optional<int64_t>> memory(plan_.bytes / request_.element_bytes);
      visit(round.stores, plan_.store_base, [&](int thread, int item, int64_t address) {
        if (memory.at(address)) ADD_FAILURE() << "two stores race at " << address;
        memory[address] = source[thread][item];
      });
      visit(round.loads, plan_.load_base, [&](int thread, int item, int64_t address) {
        result[thread][item] = memory.at(address).value_or(kGarbage);
      });
    }
    return result;
  }

  int worst_conflict() const { return worst_conflict_; }

 private:
  template <typename Use>
  void visit(const std::vector<SharedAccess>& accesses, const ThreadSum& base, Use use) {
    for (const SharedAccess& access : accesses) {
      int width = std::ssize(access.items);
      int bytes = width * request_.element_bytes;
      std::map<std::pair<int, int64_t>, std::set<int64_t>> words_by_phase_and_bank;
      for (int thread = 0; thread < request_.block_threads; ++thread) {
        if (!admits(access.guard, thread)) continue;
        int64_t address = base.at(thread) + access.offset;
        check_address(thread, address * request_.element_bytes, bytes);
        for (int i = 0; i < width; ++i) use(thread, access.items[i], address + i);
        int64_t word = address * request_.element_bytes / 4;
        auto& words = words_by_phase_and_bank[{thread / std::min(32, 128 / bytes), word % 32}];
        words.insert(word);
        worst_conflict_ = std::max<int>(worst_conflict_, words.size());
      }
    }
  }

  void check_address(int thread, int64_t address, int bytes) const {
    if (bytes > 16 || address % bytes != 0) ADD_FAILURE() << "misaligned at " << address;
    int warps = (request_.block_threads + kWarpSize - 1) / kWarpSize;
    if (plan_.within_warp && address / (plan_.bytes / warps) != thread / kWarpSize) {
      ADD_FAILURE() << "thread " << thread << " leaves its warp's part";
    }
  }

  const SharedPlan& plan_;
  const ExchangeRequest& request_;
  int worst_conflict_ = 1;
};

struct Outcome {
  std::string description;
  int worst_conflict = 1;  // 1 is none.
};

Outcome check(const ExchangeRequest& request) {
  SCOPED_TRACE(spell(request));
  ExchangePlan plan = plan_exchange(request);
  Outcome outcome{describe(plan)};
  Registers result;
  if (const auto* shared = std::get_if<SharedPlan>(&plan.route)) {
    SharedModel model(*shared, request);
    result = model.run(source_registers(request));
    outcome.worst_conflict = model.worst_conflict();
    EXPECT_LE(shared->bytes, request.shared_budget);
  } else {
    result = run(std::get<LanePlan>(plan.route), source_registers(request));
  }
  for (int thread = 0; thread < request.block_threads; ++thread) {
    for (int item = 0; item < std::ssize(plan.from_source); ++item) {
      const std::optional<Guard>& guard = plan.from_source[item];
      int64_t got = guard && admits(*guard, thread) ? result[thread][item] : kFill;
      int64_t expected = expected_element(request, thread, item);
      if (expected == kGarbage || got == expected) continue;
      ADD_FAILURE() << fmt::format("thread {} item {} has {}, not {}, by {}", thread, item, got,
                                   expected, outcome.description);
      return outcome;
    }
  }
  return outcome;
}

ExchangeRequest plain(const Layout& from, const Layout& to, int bytes = 4) {
  return {from, from.shape(), to, from.shape(), {}, bytes, static_cast<int>(from.thread_count())};
}

ExchangeRequest plain(std::string_view from, std::string_view to, int bytes = 4) {
  return plain(parse_layout(from), parse_layout(to), bytes);
}

class RandomExchanges : public testing::TestWithParam<IndexMap::Kind> {};

TEST_P(RandomExchanges, DeliverEveryElement) {
  std::mt19937 random(static_cast<int>(GetParam()));
  std::set<std::string> routes;
  for (int trial = 0; trial < 1000 && !HasFailure(); ++trial) {
    int threads = random_choice(random, {1, 6, 8, 24, 32, 32, 32, 35, 48, 64, 64, 96});
    std::string description = check(random_request(random, GetParam(), threads)).description;
    routes.insert(description.substr(0, description.find(':')));
  }
  EXPECT_EQ(routes.size(), 4U);
}

INSTANTIATE_TEST_SUITE_P(ExchangePlan, RandomExchanges,
                         testing::Values(IndexMap::Kind::Identity, IndexMap::Kind::Reshape,
                                         IndexMap::Kind::Slice, IndexMap::Kind::Flip));

TEST(ExchangePlan, PowersOfTwoHaveNoBankConflicts) {
  std::mt19937 random(5);
  for (int trial = 0; trial < 1000 && !HasFailure(); ++trial) {
    ExchangeRequest request = random_binary_request(random, random_choice(random, {32, 64, 128}));
    EXPECT_EQ(check(request).worst_conflict, 1) << spell(request);
  }
}

TEST(ExchangePlan, BlockedAndStripedHaveNoBankConflicts) {
  for (int64_t threads : {4, 8, 32, 128}) {
    for (int64_t items = 1; items <= 24; ++items) {
      Layout groups = Layout::threads({128 / threads});
      Layout blocked = groups * Layout::threads({threads}) * Layout::items({items});
      Layout striped = groups * Layout::items({items}) * Layout::threads({threads});
      for (int bytes : {4, 8}) {
        for (const auto& request :
             {plain(blocked, striped, bytes), plain(striped, blocked, bytes)}) {
          EXPECT_EQ(check(request).worst_conflict, 1) << spell(request);
        }
      }
    }
  }
}

TEST(ExchangePlan, TakesTheCheapestRoute) {
  auto route = [](auto... arguments) { return check(plain(arguments...)).description; };
  EXPECT_EQ(route("threads(32, 1) * items(2, 3)", "threads(32, 1) * items(1, 3) * items(2, 1)"),
            "registers: no instructions");
  EXPECT_EQ(route("copies(32) * items(2)", "threads(2)"), "registers: 1 select");
  EXPECT_EQ(route("threads(32) * items(2)", "items(2) * threads(32)"),
            "shuffles: 2 shuffles, 4 selects");
  EXPECT_EQ(route("threads(32) * items(3)", "items(3) * threads(32)"),
            "shuffles: 3 shuffles, 6 selects");
  EXPECT_EQ(route("items(7) * threads(32)", "threads(32) * items(7)"),
            "shuffles: 7 shuffles, 21 selects");
  EXPECT_EQ(route("threads(32) * items(4)", "threads(8) * items(4) * threads(4)"),
            "shuffles: 4 shuffles, 12 selects");
  EXPECT_EQ(route("threads(32) * items(8)", "items(8) * threads(32)"),
            "shared memory within each warp: 1152 bytes, 2 stores, 8 loads, no bank conflicts");
}

TEST(ExchangePlan, PacksNarrowElementsForShuffles) {
  EXPECT_EQ(
      check(plain("threads(4, 8) * items(1, 8)", "threads(1, 8) * threads(4, 1) * items(1, 8)", 1))
          .description,
      "shuffles: 2 shuffles, 0 selects");
}

TEST(ExchangePlan, TransposesWithWideAccessesOnBothSides) {
  EXPECT_EQ(
      check(plain("threads(16, 16) * items(4, 4)", "threads(1, 16) * threads(16, 1) * items(4, 4)"))
          .description,
      "shared memory: 16512 bytes, 4 stores, 4 loads, no bank conflicts");
  EXPECT_EQ(check(plain("threads(16, 16) * items(8, 8)",
                        "threads(1, 16) * threads(16, 1) * items(8, 8)", 2))
                .description,
            "shared memory: 32896 bytes, 8 stores, 8 loads, no bank conflicts");
}

TEST(ExchangePlan, SplitsALargeTileIntoRounds) {
  Outcome outcome = check(plain("items(16, 1) * threads(8, 32) * items(1, 4)",
                                "items(1, 16) * threads(1, 8) * threads(32, 1) * items(4, 1)"));
  EXPECT_NE(outcome.description.find("in 2 rounds"), std::string::npos) << outcome.description;
  EXPECT_EQ(outcome.worst_conflict, 1);
}

TEST(ExchangePlan, EstimatesInTheOrderOfTheRoutes) {
  auto estimate = [](std::string_view to) {
    return estimate_exchange(parse_layout("threads(8, 8) * items(2, 4)"), parse_layout(to),
                             {16, 32}, 4, 64);
  };
  int64_t shuffles = estimate("threads(2, 8) * threads(4, 1) * items(2, 4)");
  int64_t warp_shared = estimate("threads(2, 1) * items(8, 1) * threads(1, 32)");
  EXPECT_EQ(estimate("threads(8, 8) * items(1, 4) * items(2, 1)"), 0);
  EXPECT_GT(shuffles, 0);
  EXPECT_LT(shuffles, warp_shared);
  EXPECT_LT(warp_shared, estimate("items(8, 1) * threads(2, 32)"));
}

}  // namespace
}  // namespace tile
