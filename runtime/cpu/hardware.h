// A cluster's tensor cores and asynchronous copies, imitated so that faults of timing show.
//
// An asynchronous instruction spoils its destination when it starts, and does its work only when it
// is awaited. Starting one on bytes that another still uses is reported. All of it follows the PTX
// manual, and shares no code with the compiler that it checks.
#pragma once

#include <array>
#include <cstddef>
#include <deque>
#include <functional>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include "runtime/abi/cpu_abi.h"
#include "runtime/abi/manifest.h"
#include "runtime/abi/tensor_map.h"

namespace tile {

// What the hardware needs from whoever runs the threads.
class Scheduler {
 public:
  virtual ~Scheduler() = default;
  // Waits for the warp, and gives each lane's value.
  virtual std::array<uint64_t, 32> gather(CpuThread& thread, uint64_t value) = 0;
  // A parked thread runs again after the next `wake`.
  virtual void park(CpuThread& thread) = 0;
  virtual void wake() = 0;
};

// One block's shared memory, and who is using each 16 bytes of it.
class WatchedMemory {
 public:
  static constexpr uint64_t kPiece = 16;

  explicit WatchedMemory(std::span<std::byte> bytes)
      : bytes_(bytes), users_(bytes.size() / kPiece) {}

  std::byte* at(uint64_t place) const;
  // These throw a std::logic_error if a copy is still writing, or for a write, anything reading.
  void check_read(uint64_t place, const char* who) const;
  void start_read(uint64_t place, uint64_t bytes, const char* who);
  void start_write(uint64_t place, uint64_t bytes, const char* who);
  void end_read(uint64_t place, uint64_t bytes);
  void end_write(uint64_t place, uint64_t bytes);

 private:
  std::span<std::byte> bytes_;
  std::vector<int> users_;  // A count of readers, or minus the bytes being written.
};

// A thread's asynchronous work of one kind, in the groups that it is awaited in.
class WorkQueue {
 public:
  void add(std::function<void()> work) { open_.push_back(std::move(work)); }
  void commit() { groups_.push_back(std::exchange(open_, {})); }
  void await(size_t running);
  bool has_open_work() const { return !open_.empty(); }
  void hand_open_work_to(WorkQueue& other);

 private:
  std::vector<std::function<void()>> open_;
  std::deque<std::vector<std::function<void()>>> groups_;
};

// Where the hardware looks for the bytes at an address, with a swizzle of 32, 64 or 128 bytes.
inline uint64_t swizzle(uint64_t address, uint64_t width) {
  return address ^ (address / 128 % (width / 16) * 16);
}

class Hardware {
 public:
  Hardware(Scheduler& scheduler, const Entry& entry, std::span<std::byte> shared);

  void call(CpuThread& thread, HardwareCall what, const uint64_t* words);

 private:
  struct Barrier {
    int64_t count = 0;
    int64_t missing = 0;
    int64_t missing_bytes = 0;
    uint64_t parity = 0;  // Of the phase that it is in.
    WorkQueue copies;
  };
  struct Queues {
    WorkQueue tma_stores;
    WorkQueue pieces;
    WorkQueue products;
  };

  int rank_of(const CpuThread& thread) const;
  Queues& queues_of(const CpuThread& thread);

  // copy_engine.cpp
  Barrier& barrier_at(int rank, uint64_t place);
  void arrive(Barrier& barrier, int64_t bytes);
  void await_phase(CpuThread& thread, Barrier& barrier, uint64_t parity);
  void tma_load(int rank, const uint64_t* words);
  void tma_store(const CpuThread& thread, const uint64_t* words, bool adds);
  void cp_async(const CpuThread& thread, const uint64_t* words, uint64_t bytes);

  // tensor_cores.cpp
  void load_matrices(CpuThread& thread, const uint64_t* words);
  void warp_product(CpuThread& thread, const uint64_t* words);
  void start_product(CpuThread& thread, const uint64_t* words);
  std::vector<double> own_rows(CpuThread& thread, ScalarType type, const uint32_t* registers);

  Scheduler& scheduler_;
  const Entry& entry_;
  std::vector<WatchedMemory> shared_;
  std::map<std::pair<int, uint64_t>, Barrier> barriers_;
  std::vector<Queues> queues_;
};

}  // namespace tile
