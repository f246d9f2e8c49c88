#include "runtime/support/files.h"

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

TEST(OutputFile, KeepsALinkToAFileThatIsNotThereYet) {
  const ScratchFolder folder;
  fs::create_symlink("a", folder.path("link"));
  write_file(folder.path("link"), "new");
  EXPECT_EQ(folder.read("a"), "new");
  fs::create_symlink("loop", folder.path("loop"));
  EXPECT_THAT([&] { write_file(folder.path("loop"), ""); }, FailsWith("symbolic links"));
}

TEST(Files, NameThePathAndTheCause) {
  const ScratchFolder folder;
  EXPECT_THAT([&] { read_file(folder.path("a")); }, FailsWith("/a: No such file"));
  EXPECT_THAT([&] { read_file(folder.path()); }, FailsWith("Is a directory"));
  EXPECT_THAT([&] { write_file(folder.path("a/b"), ""); }, FailsWith("/a/b: No such file"));
}

}  // namespace
}  // namespace tile
