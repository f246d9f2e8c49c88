#include "runtime/cpu/cpu_module.h"

#include <algorithm>
#include <atomic>
#include <cstring>

#include "runtime/cpu/cluster_runner.h"
#include "runtime/cpu/cores.h"
#include "runtime/cpu/interrupts.h"
#include "runtime/cpu/race_checker.h"
#include "runtime/cpu/worker_pool.h"

namespace tile {
namespace {

// Few enough that taking one costs nothing, and enough to even out uneven blocks.
constexpr int64_t kSharesPerWorker = 16;

void run_on_all_workers(const Entry& entry, CpuEntry function, const uint64_t* arguments,
                        int64_t blocks) {
  const int64_t clusters = blocks / entry.cluster;
  const int64_t fibers = entry.fibers ? int64_t{entry.threads} * entry.cluster : 1;
  const int64_t workers =
      std::max<int64_t>(1, std::min({int64_t{cpu_workers()}, clusters, kMostFibers / fibers}));
  // Blocks with fibers may wait for each other, so none is queued behind a running one.
  const int64_t share =
      entry.fibers ? entry.cluster : std::max<int64_t>(1, blocks / (workers * kSharesPerWorker));

  std::atomic<int64_t> next = 0;
  const auto work = [&] {
    if (next >= blocks) return;  // This worker came too late to need stacks.
    ClusterRunner runner(entry, function, arguments, nullptr);
    for (int64_t first = next.fetch_add(share); first < blocks; first = next.fetch_add(share)) {
      runner.run(first, std::min(first + share, blocks));
    }
  };
  run_on_workers(static_cast<int>(workers), fibers > 1 ? workers * fibers : 0, std::cref(work));
}

}  // namespace

CpuModule::CpuModule(Manifest manifest, Finder find, bool check)
    : LoadedModule(std::move(manifest), cpu_workers(), check),
      find_(std::move(find)),
      check_(check) {
  for (const KernelManifest& kernel : this->manifest().kernels) {
    std::vector<CpuEntry>& functions = functions_.emplace_back();
    for (const Entry& entry : kernel.entries) functions.push_back(find_(entry.symbol));
  }
}

void CpuModule::follow(ScheduleSetting schedule) { schedule_ = schedule; }

void CpuModule::zero(uint64_t address, uint64_t bytes, void* /*stream*/) const {
  std::memset(reinterpret_cast<void*>(address), 0, bytes);
}

void CpuModule::launch_entry(const EntryLaunch& launch) const {
  const KernelManifest& kernel = manifest().kernels[launch.kernel];
  const Entry& entry = kernel.entries[launch.entry];
  const CpuEntry function = functions_[launch.kernel][launch.entry];
  poll_if_due();
  if (!check_) return run_on_all_workers(entry, function, launch.words.data(), launch.blocks);

  if (schedule_)
    return SeededSchedule(*schedule_).run(entry, function, launch.words.data(), launch.blocks);

  RaceChecker checker(kernel.sites, entry, launch.launched.parameters, launch.values);
  ClusterRunner(entry, function, launch.words.data(), &checker).run(0, launch.blocks);
  if (!checker.races().empty()) throw UserError(checker.races());
}

}  // namespace tile
