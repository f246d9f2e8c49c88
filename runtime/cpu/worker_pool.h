// The process's one pool of threads for launches on the CPU, and its budget of fiber stacks.
//
// A launch's own thread works on it, so it moves on whatever other launches do, and the pool has
// one thread fewer than cpu_workers(). Those join the oldest launch that has a place free, and stay
// until its blocks run out. So a launch whose blocks wait for each other gets all its workers in
// the end. For the same reason it reserves the stacks of all of them before it starts.
#pragma once

#include <cstdint>
#include <functional>

namespace tile {

// A stack and its guard are two of the 65,530 mappings that Linux allows a process.
constexpr int64_t kMostFibers = 16384;

// Calls `work` on this thread, and on up to `workers` - 1 others that come free before that call
// returns. Together they use up to `fibers` stacks, not counting one for each worker. Once all
// calls have ended, it throws what any of them threw.
void run_on_workers(int workers, int64_t fibers, const std::function<void()>& work);

}  // namespace tile
