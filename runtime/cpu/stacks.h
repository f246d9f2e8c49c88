#pragma once

#include <cstddef>
#include <memory>

namespace tile {

// Fiber stacks in one mapping, each above a guard page. Pages take memory only once touched.
class Stacks {
 public:
  Stacks(size_t count, size_t bytes);
  ~Stacks();
  Stacks(const Stacks&) = delete;
  Stacks& operator=(const Stacks&) = delete;

  // Mapping and guarding cost more than most launches, so finished launches leave theirs for later.
  static std::unique_ptr<Stacks> borrow(size_t count, size_t bytes);
  static void recycle(std::unique_ptr<Stacks> stacks);

  std::byte* top(size_t index) const;

 private:
  size_t count_;
  size_t bytes_;
  size_t pitch_;
  std::byte* mapping_;
};

}  // namespace tile
