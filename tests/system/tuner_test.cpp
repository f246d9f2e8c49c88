// The search, with times that are made up, and the file of choices.
#include "compiler/driver/tuner.h"

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/support/files.h"
#include "tests/support/scratch_folder.h"

namespace tile {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr const char* kSample = "tests/data/tuning_v1/tuning.txt";
constexpr const char* kGpu = "NVIDIA H100 80GB HBM3/132/sm_90a";

class Tuning : public testing::Test {
 protected:
  Tuner tuner(int64_t size, const char* device = kGpu) const {
    return {compilation, "k", {.arguments = {{"x", {.shape = {size}}}}}, {}, device};
  }

  std::string recalled(const std::string& path, int64_t size, const char* device = kGpu) const {
    const std::optional<Choice> choice = tuner(size, device).recall(TuningStore(path));
    return choice ? tuner(size).describe(*choice) : "nothing";
  }

  Compilation compilation{{"tests/data/tuning_v1/kernel.tile"}, [](const Diagnostic&) {}};
  ScratchFolder folder;
  TuningStore store{folder.path("tuning.txt")};
};

TEST_F(Tuning, TimesEachCombinationOnceAndKeepsTheEarliestOfTheFastest) {
  const Tuner search = tuner(8);
  const std::vector<double> seconds{5, 4, 6, 2, 2, 3};
  std::vector<std::string> tried;
  const TuningResult result = search.search(
      {[&](Compilation&, const Bindings& given) { tried.push_back(search.describe(given.choice)); },
       [&] { return seconds.at(tried.size() - 1); }});
  EXPECT_THAT(tried, ElementsAre("B=128, hint.stages=0", "B=128, hint.stages=3",
                                 "B=64, hint.stages=0", "B=64, hint.stages=3",
                                 "B=2 * 16, hint.stages=0", "B=2 * 16, hint.stages=3"));
  EXPECT_EQ(search.describe(result.winner.value()), "B=64, hint.stages=3");
  EXPECT_EQ(result.seconds, 2);
}

TEST_F(Tuning, ReadsVersion1) {
  EXPECT_EQ(recalled(kSample, 4096), "B=64, hint.stages=3");
  EXPECT_EQ(recalled(kSample, 100), "B=2 * 16, hint.stages=0");
  EXPECT_EQ(recalled(kSample, 4096, "cpu znver3/8/native"), "B=2 * 16, hint.stages=3");
  EXPECT_EQ(recalled(kSample, 150), "B=2 * 16, hint.stages=0");
  EXPECT_EQ(recalled(kSample, 151), "nothing");
  EXPECT_EQ(recalled(kSample, 4096, "NVIDIA H200/132/sm_90a"), "nothing");
}

TEST_F(Tuning, TheNearestSizesServe) {
  tuner(1000).remember(store, {{"B", 1}});
  tuner(1300).remember(store, {{"B", 2}});
  EXPECT_EQ(recalled(folder.path("tuning.txt"), 1100), "B=64, hint.stages=0");
  EXPECT_EQ(recalled(folder.path("tuning.txt"), 1200), "B=2 * 16, hint.stages=0");
}

TEST_F(Tuning, WritesVersion1) {
  tuner(4096).remember(store, {{"hint.stages", 1}});
  tuner(100).remember(store, {{"B", 2}});
  tuner(4096, "cpu znver3/8/native").remember(store, {{"B", 2}, {"hint.stages", 1}});
  tuner(4096).remember(store, {{"B", 1}, {"hint.stages", 1}});
  EXPECT_EQ(folder.read("tuning.txt"), read_file(kSample));
}

TuningKey key_of(int64_t number) {
  return {"device", "source", "k", {{{"N", std::to_string(number)}}, {}}};
}
WrittenChoice choice_of(int64_t number) { return {{"B", std::to_string(number)}}; }

// How many of the entries 0 to `count` - 1 it has. None may be wrong.
int entries_in(const TuningStore& store, int count) {
  int found = 0;
  for (int i = 0; i < count; ++i) {
    const std::optional<WrittenChoice> choice = store.find(key_of(i));
    EXPECT_EQ(choice.value_or(choice_of(i)), choice_of(i));
    found += choice ? 1 : 0;
  }
  return found;
}

TEST_F(Tuning, LosesAtMostOneEntryToADamagedByte) {
  for (int i = 0; i < 3; ++i) store.add(key_of(i), choice_of(i));
  const std::string whole = folder.read("tuning.txt");
  for (size_t place = 0; place < whole.size(); ++place) {
    for (const char byte : {'1', '\n', '\0', '\xff'}) {
      if (byte == '1' && place == whole.find('\n')) continue;  // That is version 11.
      SCOPED_TRACE(fmt::format("byte {} is {:d}", place, byte));
      folder.write("tuning.txt", std::string(whole).replace(place, 1, 1, byte));
      store.add(key_of(3), choice_of(3));
      EXPECT_GE(entries_in(store, 3), 2);
      EXPECT_EQ(store.find(key_of(3)), choice_of(3));
    }
  }
}

TEST_F(Tuning, GoesOnAfterAWriteThatWasCutShort) {
  for (int i = 0; i < 2; ++i) store.add(key_of(i), choice_of(i));
  const std::string whole = folder.read("tuning.txt");
  for (size_t length = 0; length < whole.size(); ++length) {
    folder.write("tuning.txt", whole.substr(0, length));
    store.add(key_of(2), choice_of(2));
    const int kept = length == whole.size() - 1 ? 2 : length > whole.find("}\n") ? 1 : 0;
    EXPECT_EQ(entries_in(store, 3), kept + 1) << length;
  }
}

TEST_F(Tuning, LeavesANewerFileAlone) {
  for (const std::string version : {"2", "100000000000000000000000"}) {
    const std::string text = "tile-tuning " + version + "\nanything";
    folder.write("tuning.txt", text);
    const auto is_refused = ThrowsMessage<UserError>(HasSubstr("version " + version));
    EXPECT_THAT([&] { store.find(key_of(0)); }, is_refused);
    EXPECT_THAT([&] { store.add(key_of(0), choice_of(0)); }, is_refused);
    EXPECT_EQ(folder.read("tuning.txt"), text);
  }
}

TEST_F(Tuning, KeepsTheEntriesOfProcessesThatWriteAtOnce) {
  constexpr int kWriters = 8;
  constexpr int kEntries = 25 * kWriters;
  std::vector<pid_t> writers;
  for (int writer = 0; writer < kWriters; ++writer) {
    if (writers.emplace_back(fork()) != 0) continue;
    try {
      for (int i = writer; i < kEntries; i += kWriters) store.add(key_of(i), choice_of(i));
      _exit(0);
    } catch (...) {
      _exit(1);
    }
  }
  for (const pid_t writer : writers) {
    int status = -1;
    waitpid(writer, &status, 0);
    EXPECT_EQ(status, 0);
  }
  EXPECT_EQ(entries_in(store, kEntries), kEntries);
  EXPECT_EQ(folder.read("tuning.txt").rfind("tile-tuning"), 0U);
}

}  // namespace
}  // namespace tile
