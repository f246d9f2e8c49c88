// Finds races and endless polling in one launch, whose clusters run one after another.
//
// Every barrier and atomic ticks one clock, and each word of memory remembers its last few accesses
// with their times. Two accesses by different threads are ordered if a barrier that both threads
// belong to came between them. They are also taken as ordered if both sides used an atomic since
// the first, because that may have been a release and an acquire. So a race may be missed in a
// kernel with atomics, but what is reported is a race.
#pragma once

#include <array>
#include <memory>
#include <set>
#include <span>
#include <unordered_map>
#include <vector>

#include "runtime/abi/cpu_abi.h"
#include "runtime/launch/arguments.h"
#include "runtime/support/user_error.h"

namespace tile {

class RaceChecker {
 public:
  enum class Group : uint8_t { Warp, Block, Cluster };

  RaceChecker(const std::vector<Site>& sites, const Entry& entry,
              std::span<const Parameter> parameters, std::span<const LaunchArgument> values);

  void start_cluster(std::span<const std::byte> shared);
  void access(const CpuThread& thread, const void* address, uint32_t bytes, MemoryUse use,
              uint32_t site);
  // The thread was the last of its group to reach a barrier.
  void synchronized(const CpuThread& thread, Group group);
  // Throws a UserError once the cluster has long done nothing but read values that do not change.
  void polled(const CpuThread& thread);

  // The first race between each pair of source lines.
  const std::vector<Fault>& races() const { return races_; }

 private:
  static constexpr uint64_t kWordBytes = 4;
  static constexpr uint64_t kPageWords = 1024;

  struct Visit {
    uint64_t time : 38;
    uint64_t site : 20;
    uint64_t use : 2;
    uint64_t bytes : 4;  // A mask of the word's; 0 in an empty slot.
    uint64_t block : 53;
    uint64_t thread : 11;
  };
  using Word = std::array<Visit, 4>;
  using Page = std::array<Word, kPageWords>;

  Word& word_at(uint64_t address);
  void visit_word(uint64_t address, const Visit& visit);
  bool is_ordered(const Visit& earlier, const Visit& later) const;
  void note_atomic(const Visit& visit, const void* address, uint32_t bytes);
  void report(uint64_t address, const Visit& earlier, const Visit& later);
  std::string who(uint32_t site, uint64_t block, uint64_t thread) const;
  std::string memory_name(uint64_t address) const;
  size_t warp_of(uint64_t block, uint64_t thread) const;
  bool is_shared(uint64_t address) const;

  const std::vector<Site>& sites_;
  const Entry& entry_;
  std::span<const Parameter> parameters_;
  std::span<const LaunchArgument> values_;
  std::span<const std::byte> shared_;
  std::unordered_map<uint64_t, std::unique_ptr<Page>> pages_;

  // When each thing last happened. The vectors cover the running cluster.
  uint64_t now_ = 1;
  uint64_t cluster_start_ = 0;
  uint64_t cluster_barrier_ = 0;
  std::vector<uint64_t> block_barriers_;
  std::vector<uint64_t> warp_barriers_;
  std::unordered_map<uint64_t, uint64_t> block_atomics_;

  std::unordered_map<const void*, uint64_t> polled_values_;
  std::vector<uint32_t> last_atomic_sites_;  // By thread of the cluster.
  uint64_t idle_polls_ = 0;

  std::set<std::pair<std::string, std::string>> reported_;
  std::vector<Fault> races_;
};

}  // namespace tile
