// mbarriers, TMA and cp.async.
#include <algorithm>
#include <atomic>
#include <cstring>
#include <stdexcept>

#include "runtime/cpu/hardware.h"

namespace tile {
namespace {

void expect(bool condition, const char* otherwise) {
  if (!condition) throw std::logic_error(otherwise);
}

// One copy between shared memory and a tensor.
class Box {
 public:
  Box(uint64_t place, uint64_t map, const uint64_t* origin)
      : place_(place), map_(*reinterpret_cast<const TensorMap*>(map)) {
    uint64_t bits = map_.address | (origin[0] * map_.element_bytes);
    for (size_t axis = 0; axis < map_.rank; ++axis) {
      origin_[axis] = origin[axis];
      if (axis > 0) bits |= map_.strides[axis];
      expect(map_.box[axis] <= TensorMap::kLongestBox, "a TMA box is too long");
    }
    expect(bits % 16 == 0, "TMA needs rows that start at multiples of 16 bytes");
    expect(place % 128 == 0, "TMA needs shared memory that starts at a multiple of 128 bytes");
  }

  uint64_t place() const { return place_; }
  uint64_t bytes() const { return width() * map_.box[1]; }

  bool starts_before_tensor() const {
    return std::ranges::any_of(origin_, [](uint64_t position) { return position > INT32_MAX; });
  }

  bool ends_within_a_piece() const {
    return map_.extents[0] * map_.element_bytes % 16 != 0 && origin_[0] < map_.extents[0] &&
           origin_[0] + map_.box[0] > map_.extents[0];
  }

  // Calls `move(shared, global, bytes)` for each element, with a null pointer for one outside.
  template <class Move>
  void for_each_element(const WatchedMemory& shared, const Move& move) const {
    for (uint64_t row = 0; row < map_.box[1]; ++row) {
      for (uint64_t column = 0; column < map_.box[0]; ++column) {
        const uint64_t place = place_ + row * width() + column * map_.element_bytes;
        move(shared.at(swizzle(place, width())), find(column, row), map_.element_bytes);
      }
    }
  }

 private:
  uint64_t width() const { return uint64_t{map_.box[0]} * map_.element_bytes; }

  std::byte* find(uint64_t column, uint64_t row) const {
    uint64_t address = map_.address;
    for (size_t axis = 0; axis < map_.rank; ++axis) {
      const uint64_t position = origin_[axis] + (axis == 0 ? column : axis == 1 ? row : 0);
      if (position >= map_.extents[axis]) return nullptr;
      address += position * map_.strides[axis];
    }
    return reinterpret_cast<std::byte*>(address);
  }

  uint64_t place_;
  TensorMap map_;
  std::array<uint64_t, TensorMap::kMostAxes> origin_{};
};

}  // namespace

Hardware::Barrier& Hardware::barrier_at(int rank, uint64_t place) {
  const auto found = barriers_.find({rank, place});
  expect(found != barriers_.end(), "an mbarrier is used before it is initialized");
  return found->second;
}

// A phase with no copies ends at once; one with copies, when a thread waits for it.
void Hardware::arrive(Barrier& barrier, int64_t bytes) {
  expect(barrier.missing > 0,
         "an mbarrier gets the next phase's arrival before this one has ended");
  barrier.missing_bytes += bytes;
  if (--barrier.missing > 0) return;
  if (bytes == 0 && !barrier.copies.has_open_work()) {
    barrier.missing = barrier.count;
    barrier.parity ^= 1;
  }
  scheduler_.wake();
}

void Hardware::await_phase(CpuThread& thread, Barrier& barrier, uint64_t parity) {
  while (barrier.parity == parity) {
    if (barrier.missing > 0 || barrier.missing_bytes != 0) {
      scheduler_.park(thread);
      continue;
    }
    barrier.copies.commit();
    barrier.copies.await(0);
    barrier.missing = barrier.count;
    barrier.parity ^= 1;
  }
}

void Hardware::tma_load(int rank, const uint64_t* words) {
  const Box box(words[0], words[1], words + 4);
  WatchedMemory& shared = shared_[rank];
  shared.start_write(box.place(), box.bytes(), "TMA");
  Barrier& barrier = barrier_at(rank, words[2]);
  barrier.missing_bytes -= static_cast<int64_t>(box.bytes());
  barrier.copies.add([box, &shared] {
    box.for_each_element(shared, [](std::byte* to, const std::byte* from, size_t bytes) {
      from != nullptr ? std::memcpy(to, from, bytes) : std::memset(to, 0, bytes);
    });
    shared.end_write(box.place(), box.bytes());
  });
  scheduler_.wake();
}

void Hardware::tma_store(const CpuThread& thread, const uint64_t* words, bool adds) {
  const Box box(words[0], words[1], words + 2);
  WatchedMemory& shared = shared_[rank_of(thread)];
  shared.start_read(box.place(), box.bytes(), "TMA");
  expect(!box.starts_before_tensor(), "TMA cannot store at a negative position");
  expect(!box.ends_within_a_piece(), "TMA stores whole pieces of 16 bytes, past the end of a row");
  queues_of(thread).tma_stores.add([box, adds, &shared] {
    box.for_each_element(shared, [&](const std::byte* from, std::byte* to, size_t bytes) {
      if (to == nullptr) return;
      if (adds) {
        std::atomic_ref(*reinterpret_cast<float*>(to)) += *reinterpret_cast<const float*>(from);
      } else {
        std::memcpy(to, from, bytes);
      }
    });
    shared.end_read(box.place(), box.bytes());
  });
}

void Hardware::cp_async(const CpuThread& thread, const uint64_t* words, uint64_t bytes) {
  expect((words[0] | words[1]) % bytes == 0 || words[2] == 0, "cp.async is not aligned");
  WatchedMemory& shared = shared_[rank_of(thread)];
  shared.start_write(words[0], bytes, "cp.async");
  queues_of(thread).pieces.add(
      [&shared, bytes, place = words[0], from = words[1], read = words[2]] {
        std::memset(shared.at(place), 0, bytes);
        if (read > 0) std::memcpy(shared.at(place), reinterpret_cast<const void*>(from), read);
        shared.end_write(place, bytes);
      });
}

}  // namespace tile
