// How CPU code calls its launcher. Generated code reaches the fields by their offsets.
#pragma once

#include <cstdint>

#include "runtime/abi/cpu_hardware.h"

namespace tile {

struct CpuThread;

enum class MemoryUse : uint32_t { Read, Write, Atomic };

// Warp calls involve all of the warp's threads that exist: the last warp may be short.
struct CpuServices {
  void (*barrier)(CpuThread*);
  void (*warp_barrier)(CpuThread*);
  // Gives the value of lane `lane` (0 to 31), or the caller's own if there is no such thread. Like
  // the hardware's, the three lane operations order no memory accesses.
  uint32_t (*shuffle)(CpuThread*, uint32_t value, uint32_t lane);
  uint32_t (*ballot)(CpuThread*, uint32_t predicate);
  uint32_t (*match_any)(CpuThread*, uint64_t value);
  // With checks on, a polling loop calls this after each iteration that changed none of its values.
  void (*yield)(CpuThread*);
  void (*cluster_barrier)(CpuThread*);
  // The shared memory of block `rank` of the caller's cluster.
  void* (*cluster_shared)(CpuThread*, uint32_t rank);
  // With --check, called before every access to global or shared memory that really happens.
  // `site` indexes KernelManifest::sites. Checked code always has fibers.
  void (*access)(CpuThread*, const void* address, uint32_t bytes, MemoryUse use, uint32_t site);
  void (*hardware)(CpuThread*, HardwareCall call, const uint64_t* words);
};

struct CpuThread {
  const CpuServices* services;
  void* shared;  // The block's; it starts with garbage.
  int64_t block;
  // An entry without fibers runs every thread of blocks `block` to `block_end` - 1 in one call.
  int64_t block_end;
  int32_t thread;
};

// Each argument is a Scalar's bits.
using CpuEntry = void (*)(const uint64_t* arguments, CpuThread* thread);

}  // namespace tile
