// The tools run in this process, and must not touch the user's tuned choices or compile cache.
#include <gtest/gtest.h>

#include <cstdlib>
#include <optional>

#include "tests/support/scratch_folder.h"

namespace tile {
namespace {

class PrivateDataFolder : public testing::Environment {
 public:
  void SetUp() override {
    setenv("XDG_DATA_HOME", folder_.emplace().path().c_str(), 1);
    setenv("TILE_CACHE_MB", "0", 1);
  }
  void TearDown() override { folder_.reset(); }

 private:
  std::optional<ScratchFolder> folder_;
};

const testing::Environment* const kRegistered =
    testing::AddGlobalTestEnvironment(new PrivateDataFolder);

}  // namespace
}  // namespace tile
