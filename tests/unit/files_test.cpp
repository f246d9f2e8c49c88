#include "runtime/support/files.h"

#include "runtime/support/disk_cache.h"
#include "tests/support/scratch_folder.h"
#include "tests/unit/runtime_fixtures.h"

namespace tile {
namespace {

namespace fs = std::filesystem;

std::vector<fs::directory_entry> entries_of(const ScratchFolder& folder) {
  return {fs::directory_iterator(folder.path()), {}};
}

TEST(OutputFile, ChangesNothingUntilCommitted) {
  const ScratchFolder folder;
  OutputFile(folder.write("a", "old")).write("new");
  EXPECT_EQ(folder.read("a"), "old");
  EXPECT_EQ(entries_of(folder).size(), 1U);
}

TEST(OutputFile, WritesThroughASymbolicLink) {
  const ScratchFolder folder;
  fs::create_symlink(folder.write("a", "old"), folder.path("link"));
  write_file(folder.path("link"), "new");
  EXPECT_EQ(folder.read("a"), "new");
}

TEST(Files, NameThePathAndTheCause) {
  const ScratchFolder folder;
  EXPECT_THAT([&] { read_file(folder.path("a")); }, FailsWith("/a: No such file"));
  EXPECT_THAT([&] { read_file(folder.path()); }, FailsWith("Is a directory"));
  EXPECT_THAT([&] { write_file(folder.path("a/b"), ""); }, FailsWith("/a/b: No such file"));
}

TEST(DiskCache, FindsOnlyWhatWasStoredWhole) {
  const ScratchFolder folder;
  const DiskCache cache(folder.path());
  EXPECT_EQ(cache.find("key"), std::nullopt);
  cache.store("key", "value");
  EXPECT_EQ(cache.find("key"), "value");
  EXPECT_EQ(cache.find("ke"), std::nullopt);
  const fs::directory_entry entry = entries_of(folder).at(0);
  fs::resize_file(entry, entry.file_size() - 1);
  EXPECT_EQ(cache.find("key"), std::nullopt);
}

TEST(DiskCache, DropsTheOldestWhenFull) {
  const ScratchFolder folder;
  const DiskCache cache(folder.path(), 1500);
  cache.store("old", std::string(1000, 'x'));
  fs::last_write_time(entries_of(folder).at(0),
                      fs::file_time_type::clock::now() - std::chrono::hours(1));
  cache.store("new", std::string(1000, 'y'));
  EXPECT_FALSE(cache.find("old"));
  EXPECT_TRUE(cache.find("new"));
}

TEST(DiskCache, CachesNothingWhereItCannotWrite) {
  const ScratchFolder folder;
  const DiskCache cache(folder.write("a file", ""));
  cache.store("key", "value");
  EXPECT_FALSE(cache.find("key"));
}

}  // namespace
}  // namespace tile
