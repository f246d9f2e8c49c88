// How much of the machine this process may use.
#pragma once

#include <filesystem>
#include <optional>

namespace tile {

// How many blocks run at once: TILE_NUM_THREADS, or else the cores that the process's affinity and
// its quota allow. It is settled at the first call, since loaded modules rely on it.
int cpu_workers();

// The tightest CPU quota of this process's control group and those above it, in whole cores,
// rounded up. /proc and /sys are looked for in `root`.
std::optional<int> cores_of_quota(const std::filesystem::path& root);

// A new thread starts on the cores of the one that made it, which may be pinned to just one.
void use_cores_of_process();

}  // namespace tile
