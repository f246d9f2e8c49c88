#include "runtime/cpu/cores.h"

#include <fmt/format.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <fstream>
#include <sstream>

#include "runtime/support/user_error.h"

namespace tile {
namespace {

namespace fs = std::filesystem;

constexpr int kMostWorkers = 8192;  // Linux's own limit for cores.

using CoreSet = std::array<cpu_set_t, kMostWorkers / CPU_SETSIZE>;

std::optional<CoreSet> affinity_of_process() {
  CoreSet cores{};
  if (sched_getaffinity(getpid(), sizeof cores, cores.data()) != 0) return {};
  return cores;
}

bool lists(const std::string& commas, std::string_view word) {
  return fmt::format(",{},", commas).find(fmt::format(",{},", word)) != std::string::npos;
}

// The process's group in version 2's one hierarchy, or in the one of version 1 that shares out
// CPUs.
fs::path own_group(const fs::path& root, bool is_version_2) {
  std::ifstream file(root / "proc/self/cgroup");
  std::string number;
  std::string controllers;
  std::string group;
  while (std::getline(file, number, ':') && std::getline(file, controllers, ':') &&
         std::getline(file, group)) {
    if (is_version_2 ? controllers.empty() : lists(controllers, "cpu")) return group;
  }
  return {};
}

// A group without a quota has "max" or -1.
int64_t cores_of_group(const fs::path& folder, bool is_version_2) {
  int64_t quota = 0;
  int64_t period = 0;
  if (is_version_2) {
    std::ifstream(folder / "cpu.max") >> quota >> period;
  } else {
    std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
    std::ifstream(folder / "cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? (quota - 1) / period + 1 : INT32_MAX;
}

// `line` is from mountinfo: "ID PARENT DEVICE TOP FOLDER ... - TYPE SOURCE OPTIONS". A container
// mounts only the groups from its own TOP down.
int64_t cores_under_mount(const fs::path& root, const std::string& line) {
  std::istringstream words(line);
  std::string word;
  std::string top;
  std::string mounted;
  words >> word >> word >> word >> top >> mounted;
  while (words >> word && word != "-") {
  }
  std::string type;
  std::string options;
  words >> type >> word >> options;
  const bool is_version_2 = type == "cgroup2";
  if (!is_version_2 && !(type == "cgroup" && lists(options, "cpu"))) return INT32_MAX;

  fs::path folder = root / fs::path(mounted).relative_path();
  int64_t cores = cores_of_group(folder, is_version_2);
  for (const fs::path& name : own_group(root, is_version_2).lexically_relative(top)) {
    if (name == "..") return INT32_MAX;  // The process is outside this mount.
    cores = std::min(cores, cores_of_group(folder /= name, is_version_2));
  }
  return cores;
}

int parse_workers(std::string_view text) {
  int workers = 0;
  const char* end = std::from_chars(text.begin(), text.end(), workers).ptr;
  if (end == text.end() && workers >= 1 && workers <= kMostWorkers) return workers;
  throw UserError(
      fmt::format("TILE_NUM_THREADS is a whole number from 1 to {}, not `{}`", kMostWorkers, text));
}

int count_workers() {
  const char* setting = std::getenv("TILE_NUM_THREADS");
  if (setting && *setting) return parse_workers(setting);
  const std::optional<CoreSet> affinity = affinity_of_process();
  const int cores = affinity ? CPU_COUNT_S(sizeof *affinity, affinity->data()) : 1;
  return std::min(cores, cores_of_quota("/").value_or(cores));
}

}  // namespace

int cpu_workers() {
  static const int workers = count_workers();
  return workers;
}

std::optional<int> cores_of_quota(const fs::path& root) {
  int64_t cores = INT32_MAX;
  std::ifstream mounts(root / "proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);)
    cores = std::min(cores, cores_under_mount(root, line));
  return cores < INT32_MAX ? std::optional(static_cast<int>(cores)) : std::nullopt;
}

void use_cores_of_process() {
  if (const std::optional<CoreSet> cores = affinity_of_process())
    sched_setaffinity(0, sizeof *cores, cores->data());
}

}  // namespace tile
