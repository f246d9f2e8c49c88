#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace tile {

// Fiber stacks, each above a guard page. Pages take memory only once touched. Mapping and guarding
// cost more than most launches, so the stacks come from the process's spares and go back to them.
class Stacks {
 public:
  Stacks(size_t count, size_t bytes);
  ~Stacks();
  Stacks(const Stacks&) = delete;
  Stacks& operator=(const Stacks&) = delete;

  static void keep_spares_up_to(size_t count);

  std::byte* top(size_t index) const;
  std::byte* bottom(size_t index) const;  // It starts a page.
  bool holds(size_t index, const void* address) const;

 private:
  std::vector<std::span<std::byte>> mappings_;
};

}  // namespace tile
