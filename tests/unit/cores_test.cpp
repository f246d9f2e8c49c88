#include "runtime/cpu/cores.h"

#include <gtest/gtest.h>

#include <fstream>
#include <map>

#include "tests/support/scratch_folder.h"

namespace tile {
namespace {

std::optional<int> quota_in(const std::map<std::string, std::string>& files) {
  const ScratchFolder root;
  for (const auto& [name, text] : files) {
    std::filesystem::create_directories(std::filesystem::path(root.path(name)).parent_path());
    std::ofstream(root.path(name)) << text << '\n';
  }
  return cores_of_quota(root.path());
}

std::optional<int> quota_of_version_2(const char* above, const char* own) {
  return quota_in(
      {{"proc/self/mountinfo", "30 24 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw"},
       {"proc/self/cgroup", "0::/jobs/a:b"},
       {"sys/fs/cgroup/jobs/cpu.max", above},
       {"sys/fs/cgroup/jobs/a:b/cpu.max", own}});
}

TEST(Quota, IsTheTightestOfAGroupAndThoseAboveIt) {
  EXPECT_EQ(quota_of_version_2("max 100000", "250000 100000"), 3);
  EXPECT_EQ(quota_of_version_2("200000 100000", "800000 100000"), 2);
  EXPECT_EQ(quota_of_version_2("10000 100000", "max 100000"), 1);
  EXPECT_EQ(quota_of_version_2("max 100000", "max 100000"), std::nullopt);
  EXPECT_EQ(quota_in({}), std::nullopt);
}

TEST(Quota, IsFoundInAContainerOfVersion1) {
  const auto quota = [](const char* microseconds) {
    return quota_in(
        {{"proc/self/mountinfo",
          "7 5 0:3 /docker/x /sys/fs/cgroup/cpuset ro - cgroup cgroup rw,cpuset\n"
          "8 5 0:4 /docker/x /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct"},
         {"proc/self/cgroup", "3:cpuset:/other\n2:cpu,cpuacct:/docker/x\n0::/"},
         {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", microseconds},
         {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "50000"}});
  };
  EXPECT_EQ(quota("200000"), 4);
  EXPECT_EQ(quota("-1"), std::nullopt);
}

}  // namespace
}  // namespace tile
