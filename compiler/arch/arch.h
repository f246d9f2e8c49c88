// What each GPU generation offers.
#pragma once

#include <span>
#include <string_view>

namespace tile {

constexpr int kWarpSize = 32;
constexpr int kMaxThreads = 1024;

struct Arch {
  std::string_view name;
  int capability;    // 90 for sm_90a.
  int ptx_version;   // 80 for PTX 8.0: the oldest with all that we emit.
  int shared_bytes;  // The most that one block can have.
  int max_cluster;   // 1 without clusters.

  // wgmma, which later generations replace.
  bool has_warpgroups() const { return capability == 90; }
  // Sharing loads between blocks takes fences that came with PTX 8.6.
  bool has_multicast() const { return has_warpgroups() && ptx_version >= 86; }
  bool has_float8_mma() const { return capability == 89 || capability >= 100; }
};

std::span<const Arch> all_archs();
const Arch* arch_named(std::string_view name);
const Arch& default_arch();
// The best one whose PTX a GPU of this compute capability loads; null if it is too old.
const Arch* arch_for_capability(int capability);
// The next best for the same GPU; null after the last.
const Arch* arch_for_older_driver(const Arch& arch);

}  // namespace tile
