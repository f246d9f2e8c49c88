#include "runtime/cpu/hardware.h"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>

namespace tile {
namespace {

// NaN in every float type.
constexpr std::byte kSpoiled{0xFF};

[[noreturn]] void fail(const char* who, const char* what, uint64_t place) {
  throw std::logic_error(fmt::format("{} {}, at byte {} of shared memory", who, what, place));
}

}  // namespace

std::byte* WatchedMemory::at(uint64_t place) const {
  if (place >= bytes_.size()) fail("an instruction", "is out of range", place);
  return &bytes_[place];
}

void WatchedMemory::check_read(uint64_t place, const char* who) const {
  if (users_.at(place / kPiece) < 0)
    fail(who, "reads what a copy is still writing: a wait is missing or has the wrong phase",
         place);
}

void WatchedMemory::start_read(uint64_t place, uint64_t bytes, const char* who) {
  for (uint64_t piece = place; piece < place + bytes; piece += kPiece) {
    check_read(piece, who);
    ++users_[piece / kPiece];
  }
}

void WatchedMemory::start_write(uint64_t place, uint64_t bytes, const char* who) {
  for (uint64_t piece = place; piece < place + bytes; piece += kPiece) {
    int& users = users_.at(piece / kPiece);
    const auto part = static_cast<int>(std::min(bytes, kPiece));
    if (users > 0 || part - users > static_cast<int>(kPiece))
      fail(who, "overwrites what is still in use: a wait is missing or has the wrong phase", piece);
    users -= part;
  }
  std::fill_n(at(place), bytes, kSpoiled);
}

void WatchedMemory::end_read(uint64_t place, uint64_t bytes) {
  for (uint64_t piece = place; piece < place + bytes; piece += kPiece) --users_[piece / kPiece];
}

void WatchedMemory::end_write(uint64_t place, uint64_t bytes) {
  for (uint64_t piece = place; piece < place + bytes; piece += kPiece)
    users_[piece / kPiece] += static_cast<int>(std::min(bytes, kPiece));
}

void WorkQueue::await(size_t running) {
  for (; groups_.size() > running; groups_.pop_front()) {
    for (const auto& work : groups_.front()) work();
  }
}

void WorkQueue::hand_open_work_to(WorkQueue& other) {
  for (auto& work : std::exchange(open_, {})) other.add(std::move(work));
}

Hardware::Hardware(Scheduler& scheduler, const Entry& entry, std::span<std::byte> shared)
    : scheduler_(scheduler), entry_(entry), queues_(entry.cluster * entry.threads) {
  const size_t each = shared.size() / entry.cluster;
  for (int rank = 0; rank < entry.cluster; ++rank)
    shared_.emplace_back(shared.subspan(rank * each, each));
}

int Hardware::rank_of(const CpuThread& thread) const {
  return static_cast<int>(thread.block % entry_.cluster);
}

Hardware::Queues& Hardware::queues_of(const CpuThread& thread) {
  return queues_[rank_of(thread) * entry_.threads + thread.thread];
}

void Hardware::call(CpuThread& thread, HardwareCall what, const uint64_t* words) {
  const int rank = rank_of(thread);
  const auto number = [&](size_t index) { return static_cast<int64_t>(words[index]); };
  switch (what) {
    case HardwareCall::InitBarrier:
      barriers_[{rank, words[0]}] = {.count = number(1), .missing = number(1)};
      return;
    case HardwareCall::Arrive:
      return arrive(barrier_at(number(1) < 0 ? rank : static_cast<int>(number(1)), words[0]),
                    number(2));
    case HardwareCall::AwaitPhase:
      return await_phase(thread, barrier_at(rank, words[0]), words[1]);
    case HardwareCall::TmaLoad:
      for (int block = 0; block < entry_.cluster; ++block) {
        if (block == rank || words[3] != 0) tma_load(block, words);
      }
      return;
    case HardwareCall::TmaStore:
    case HardwareCall::TmaAdd:
      return tma_store(thread, words, what == HardwareCall::TmaAdd);
    case HardwareCall::CommitTmaStores:
      return queues_of(thread).tma_stores.commit();
    case HardwareCall::AwaitTmaStores:
      return queues_of(thread).tma_stores.await(words[0]);
    case HardwareCall::CpAsync:
      return cp_async(thread, words, WatchedMemory::kPiece);
    case HardwareCall::NarrowCpAsync:
      return cp_async(thread, words, words[3]);
    case HardwareCall::ArriveAfterCpAsync:
      queues_of(thread).pieces.hand_open_work_to(barrier_at(rank, words[0]).copies);
      return arrive(barrier_at(rank, words[0]), 0);
    case HardwareCall::CommitCpAsync:
      return queues_of(thread).pieces.commit();
    case HardwareCall::AwaitCpAsync:
      return queues_of(thread).pieces.await(words[0]);
    case HardwareCall::LoadMatrices:
      return load_matrices(thread, words);
    case HardwareCall::WarpProduct:
      return warp_product(thread, words);
    case HardwareCall::StartProduct:
      return start_product(thread, words);
    case HardwareCall::CommitProducts:
      return queues_of(thread).products.commit();
    case HardwareCall::AwaitProducts:
      queues_of(thread).products.await(words[0]);
      scheduler_.gather(thread, 0);  // A warp's products end together.
      return;
  }
}

}  // namespace tile
