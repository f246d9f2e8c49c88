// What each GPU generation offers.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include "compiler/arch/heuristics.h"

namespace tile {

constexpr int kWarpSize = 32;
constexpr int kWarpgroupSize = 4 * kWarpSize;
constexpr int kMaxThreads = 1024;
constexpr int kRegistersOfProcessor = 64 * 1024;
constexpr int kMaxRegisters = 255;  // Of a thread, which gets them in steps.
constexpr int kRegisterStep = 8;
constexpr int kMbarrierBytes = 8;

// One matrix instruction: a warp's rows, the columns of one fragment, and K in bytes.
constexpr int kFragmentRows = 16;
constexpr int kFragmentColumns = 8;
constexpr int kFragmentKBytes = 32;
constexpr int kWarpgroupRows = 64;
constexpr int kMaxWarpgroupColumns = 256;

// Code asks for these, and never compares capabilities: a later GPU may lack what an earlier has.
enum Feature : uint8_t {
  kMma = 1 << 0,  // The `mma.sync` shapes that Tile uses, with `cp.async` to feed them.
  kFloat8Conversion = 1 << 1,  // Instructions that convert pairs of 8-bit floats.
  kFloat8Mma = 1 << 2,
  kWgmma = 1 << 3,  // With `setmaxnreg`, which moves registers between warp roles.
  kTma = 1 << 4,
  kEarlyLaunch = 1 << 5,  // Programmatic dependent launch.
  kWideAtomics = 1 << 6,  // One instruction adds two or four floats.
};

struct Arch {
  std::string_view name;
  int capability;    // 90 for sm_90a.
  int ptx_version;   // 80 for PTX 8.0: the oldest with all that we emit.
  int shared_bytes;  // The most that one block can have.
  int max_cluster;   // 1 without clusters.
  int features;
  Heuristics heuristics = {};

  bool has(Feature feature) const { return (features & feature) != 0; }
  // Sharing loads between blocks takes fences that came with PTX 8.6.
  bool has_multicast() const { return has(kWgmma) && ptx_version >= 86; }
  bool has_mixed_sign_wgmma() const { return has(kWgmma) && ptx_version >= 84; }
  // The most bytes of arguments that a kernel can take.
  int argument_bytes() const { return ptx_version >= 81 ? 32764 : 4096; }
};

std::span<const Arch> all_archs();
const Arch* arch_named(std::string_view name);
const Arch& default_arch();
// The best one whose PTX a GPU of this compute capability loads; null if it is too old.
const Arch* arch_for_capability(int capability);
// The next best for the same GPU; null after the last.
const Arch* arch_for_older_driver(const Arch& arch);

}  // namespace tile
