#include "runtime/cpu/stacks.h"

#include <sys/mman.h>
#include <unistd.h>

#include <mutex>
#include <new>
#include <vector>

namespace tile {
namespace {

// Tops that differ only above the page offset would all fall in one set of the cache.
constexpr size_t kStagger = 320;
constexpr size_t kStaggerSpan = 4096;

std::mutex spare_mutex;
std::vector<std::unique_ptr<Stacks>> spares;

}  // namespace

Stacks::Stacks(size_t count, size_t bytes) : count_(count), bytes_(bytes) {
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  pitch_ = page + (bytes + kStaggerSpan + page - 1) / page * page;
  void* mapping = mmap(nullptr, count * pitch_, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  if (mapping == MAP_FAILED) throw std::bad_alloc();
  mapping_ = static_cast<std::byte*>(mapping);
  for (size_t i = 0; i < count; ++i) {
    if (mprotect(mapping_ + i * pitch_, page, PROT_NONE) != 0) {
      munmap(mapping_, count * pitch_);
      throw std::bad_alloc();
    }
  }
}

Stacks::~Stacks() { munmap(mapping_, count_ * pitch_); }

std::byte* Stacks::top(size_t index) const {
  return mapping_ + (index + 1) * pitch_ - index * kStagger % kStaggerSpan;
}

std::unique_ptr<Stacks> Stacks::borrow(size_t count, size_t bytes) {
  std::unique_ptr<Stacks> spare;
  if (const std::lock_guard lock(spare_mutex); !spares.empty()) {
    spare = std::move(spares.back());
    spares.pop_back();
  }
  if (spare && spare->count_ >= count && spare->bytes_ >= bytes) return spare;
  spare.reset();
  return std::make_unique<Stacks>(count, bytes);
}

void Stacks::recycle(std::unique_ptr<Stacks> stacks) {
  const std::lock_guard lock(spare_mutex);
  spares.push_back(std::move(stacks));
}

}  // namespace tile
