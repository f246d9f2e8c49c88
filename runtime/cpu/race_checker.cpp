#include "runtime/cpu/race_checker.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cstring>

namespace tile {
namespace {

constexpr uint64_t kLanes = 32;
constexpr uint64_t kMostIdlePolls = uint64_t{1} << 14;
constexpr size_t kMostRaces = 10;

bool conflict(MemoryUse a, MemoryUse b) { return a != b || a == MemoryUse::Write; }

const char* verb(MemoryUse use) {
  if (use == MemoryUse::Atomic) return "uses an atomic on";
  return use == MemoryUse::Write ? "writes" : "reads";
}

// "x[1, 2]" where the strides are row-major, else "x".
std::string element_name(const std::string& name, const TensorArgument& tensor, uint64_t address) {
  auto offset = static_cast<int64_t>(address - tensor.address);
  std::vector<int64_t> index;
  for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    const int64_t stride = stride_for_launch(tensor.shape[axis], tensor.strides[axis]);
    index.push_back(stride > 0 ? offset / stride : 0);
    if (index.back() < 0 || index.back() >= tensor.shape[axis]) return name;
    offset -= index.back() * stride;
  }
  if (offset < 0 || offset >= byte_size(tensor.type)) return name;
  return fmt::format("{}[{}]", name, fmt::join(index, ", "));
}

}  // namespace

RaceChecker::RaceChecker(const std::vector<Site>& sites, const Entry& entry,
                         std::span<const Parameter> parameters,
                         std::span<const LaunchArgument> values)
    : sites_(sites),
      entry_(entry),
      parameters_(parameters),
      values_(values),
      block_barriers_(entry.cluster),
      warp_barriers_(warp_of(entry.cluster - 1, entry.threads - 1) + 1),
      last_atomic_sites_(entry.cluster * entry.threads) {}

size_t RaceChecker::warp_of(uint64_t block, uint64_t thread) const {
  return block % entry_.cluster * ((entry_.threads + kLanes - 1) / kLanes) + thread / kLanes;
}

bool RaceChecker::is_shared(uint64_t address) const {
  return address - reinterpret_cast<uint64_t>(shared_.data()) < shared_.size();
}

void RaceChecker::start_cluster(std::span<const std::byte> shared) {
  shared_ = shared;
  cluster_start_ = ++now_;
  idle_polls_ = 0;
  polled_values_.clear();
}

void RaceChecker::synchronized(const CpuThread& thread, Group group) {
  ++now_;
  if (group == Group::Warp) warp_barriers_[warp_of(thread.block, thread.thread)] = now_;
  if (group == Group::Block) block_barriers_[thread.block % entry_.cluster] = now_;
  if (group == Group::Cluster) cluster_barrier_ = now_;
}

void RaceChecker::access(const CpuThread& thread, const void* address, uint32_t bytes,
                         MemoryUse use, uint32_t site) {
  Visit visit{now_,
              site,
              static_cast<uint64_t>(use),
              0,
              static_cast<uint64_t>(thread.block),
              static_cast<uint64_t>(thread.thread)};
  const auto begin = reinterpret_cast<uint64_t>(address);
  const uint64_t end = begin + bytes;
  for (uint64_t word = begin - begin % kWordBytes; word < end; word += kWordBytes) {
    const uint64_t low = std::max(begin, word) - word;
    const uint64_t high = std::min(end - word, kWordBytes);
    visit.bytes = (1U << high) - (1U << low);
    visit_word(word, visit);
  }
  if (use == MemoryUse::Atomic) note_atomic(visit, address, bytes);
  // A uniform poll passes its value round the block through shared memory: that is no progress.
  if (use == MemoryUse::Write && !is_shared(begin)) idle_polls_ = 0;
}

void RaceChecker::note_atomic(const Visit& visit, const void* address, uint32_t bytes) {
  block_atomics_[visit.block] = now_++;
  last_atomic_sites_[visit.block % entry_.cluster * entry_.threads + visit.thread] = visit.site;
  uint64_t value = 0;
  std::memcpy(&value, address, std::min<size_t>(bytes, sizeof value));
  const auto [last, is_new] = polled_values_.try_emplace(address, value);
  if (is_new || last->second != value) idle_polls_ = 0;
  last->second = value;
}

void RaceChecker::polled(const CpuThread& thread) {
  if (++idle_polls_ < kMostIdlePolls) return;
  const uint32_t site =
      last_atomic_sites_[thread.block % entry_.cluster * entry_.threads + thread.thread];
  std::vector<Fault> faults = races_;
  faults.push_back(
      {{sites_.at(site).location,
        fmt::format("deadlock: {} waits for a value that no running thread changes",
                    who(site, thread.block, thread.thread))},
       {{"", "a block may wait only for one that took an earlier ticket from an atomic counter"}}});
  throw UserError(std::move(faults));
}

RaceChecker::Word& RaceChecker::word_at(uint64_t address) {
  const uint64_t word = address / kWordBytes;
  std::unique_ptr<Page>& page = pages_[word / kPageWords];
  if (!page) page = std::make_unique<Page>();
  return (*page)[word % kPageWords];
}

void RaceChecker::visit_word(uint64_t address, const Visit& visit) {
  Word& word = word_at(address);
  const auto use = static_cast<MemoryUse>(visit.use);
  for (Visit& earlier : word) {
    // Shared memory is a new block's own, though its address is the last block's.
    if (earlier.time < cluster_start_ && is_shared(address)) earlier.bytes = 0;
    const unsigned overlap = earlier.bytes & visit.bytes;
    if (overlap == 0) continue;
    const bool ordered = is_ordered(earlier, visit);
    if (!ordered && conflict(static_cast<MemoryUse>(earlier.use), use)) {
      report(address + std::countr_zero(overlap), earlier, visit);
    }
    // Whatever races with the earlier visit from now on also races with this one.
    if (use == MemoryUse::Write || (ordered && earlier.use == visit.use)) earlier.bytes &= ~overlap;
  }
  // An empty slot, or else a read rather than a write, and the latest of those.
  *std::ranges::min_element(word, {}, [](const Visit& slot) {
    return std::tuple(slot.bytes != 0, static_cast<MemoryUse>(slot.use) == MemoryUse::Write,
                      -static_cast<int64_t>(slot.time));
  }) = visit;
}

bool RaceChecker::is_ordered(const Visit& earlier, const Visit& later) const {
  const uint64_t time = earlier.time;
  if (earlier.block == later.block) {
    if (earlier.thread == later.thread) return true;
    if (time < block_barriers_[later.block % entry_.cluster]) return true;
    if (earlier.thread / kLanes == later.thread / kLanes &&
        time < warp_barriers_[warp_of(later.block, later.thread)]) {
      return true;
    }
  }
  if (time >= cluster_start_ && time < cluster_barrier_) return true;
  const auto used_atomic_since = [&](uint64_t block, uint64_t since) {
    const auto last = block_atomics_.find(block);
    return last != block_atomics_.end() && last->second >= since;
  };
  const bool released = used_atomic_since(earlier.block, time);
  const bool is_atomic = static_cast<MemoryUse>(earlier.use) == MemoryUse::Atomic;
  return released && used_atomic_since(later.block, time + (is_atomic ? 1 : 0));
}

std::string RaceChecker::who(uint32_t site, uint64_t block, uint64_t thread) const {
  if (sites_.at(site).in_blocks) return fmt::format("block {}, thread {}", block, thread);
  return fmt::format("thread {}", block * entry_.threads + thread);
}

std::string RaceChecker::memory_name(uint64_t address) const {
  for (size_t i = 0; i < values_.size(); ++i) {
    const auto* tensor = std::get_if<TensorArgument>(&values_[i]);
    if (tensor && address >= byte_range(*tensor).begin && address < byte_range(*tensor).end) {
      return fmt::format("`{}`", element_name(parameters_[i].name, *tensor, address));
    }
  }
  return "shared memory";
}

void RaceChecker::report(uint64_t address, const Visit& earlier, const Visit& later) {
  const std::string& here = sites_.at(later.site).location;
  const std::string& there = sites_.at(earlier.site).location;
  if (races_.size() == kMostRaces || !reported_.insert(std::minmax(here, there)).second) return;
  races_.push_back(
      {{here, fmt::format("race: {} {} {}", who(later.site, later.block, later.thread),
                          verb(static_cast<MemoryUse>(later.use)), memory_name(address))},
       {{there, fmt::format("{} {} it, and nothing orders the two",
                            who(earlier.site, earlier.block, earlier.thread),
                            verb(static_cast<MemoryUse>(earlier.use)))}}});
}

}  // namespace tile
