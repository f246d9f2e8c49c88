#include "runtime/cpu/stacks.h"

#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <functional>
#include <mutex>
#include <new>
#include <utility>

namespace tile {
namespace {

using Mapping = std::span<std::byte>;

constexpr size_t kPage = 4096;
// Tops that differ only above the page offset would all fall in one set of the cache.
constexpr size_t kStagger = 320;

struct Spares {
  std::mutex mutex;
  std::vector<Mapping> mappings;
};

// Never destroyed, since another thread may launch while the process exits.
Spares& spares() {
  static Spares* const instance = [] {
    const auto unlock = [] { spares().mutex.unlock(); };
    pthread_atfork([] { spares().mutex.lock(); }, unlock, unlock);
    return new Spares;
  }();
  return *instance;
}

void unmap(Mapping mapping) {
  if (!mapping.empty()) munmap(mapping.data(), mapping.size());
}

Mapping map_stack(size_t bytes) {
  void* address = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  if (address == MAP_FAILED) throw std::bad_alloc();
  const Mapping mapping(static_cast<std::byte*>(address), bytes);
  if (mprotect(address, kPage, PROT_NONE) == 0) return mapping;
  unmap(mapping);
  throw std::bad_alloc();
}

}  // namespace

Stacks::Stacks(size_t count, size_t bytes) : mappings_(count) {
  {
    const std::lock_guard lock(spares().mutex);
    std::vector<Mapping>& spare = spares().mappings;
    const size_t taken = std::min(count, spare.size());
    std::ranges::copy(std::span(spare).last(taken), mappings_.begin());
    spare.resize(spare.size() - taken);
  }
  // One page is the guard, and one is for the stagger.
  const size_t needed = (bytes + kPage - 1) / kPage * kPage + 2 * kPage;
  try {
    for (Mapping& mapping : mappings_) {
      if (mapping.size() < needed) unmap(std::exchange(mapping, map_stack(needed)));
    }
  } catch (const std::bad_alloc&) {
    std::ranges::for_each(mappings_, unmap);
    throw;
  }
}

Stacks::~Stacks() {
  const std::lock_guard lock(spares().mutex);
  std::vector<Mapping>& spare = spares().mappings;
  spare.insert(spare.end(), mappings_.begin(), mappings_.end());
}

void Stacks::keep_spares_up_to(size_t count) {
  const std::lock_guard lock(spares().mutex);
  for (std::vector<Mapping>& spare = spares().mappings; spare.size() > count; spare.pop_back())
    unmap(spare.back());
}

std::byte* Stacks::top(size_t index) const {
  return mappings_[index].data() + mappings_[index].size() - index * kStagger % kPage;
}

std::byte* Stacks::bottom(size_t index) const { return mappings_[index].data() + kPage; }

bool Stacks::holds(size_t index, const void* address) const {
  const std::less<const void*> is_below;
  return is_below(mappings_[index].data(), address) && is_below(address, top(index));
}

}  // namespace tile
