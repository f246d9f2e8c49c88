#pragma once

#include <utility>

namespace tile::check {

// Gives a variable a value until the end of the C++ scope.
template <typename T>
class Restore {
 public:
  Restore(T& place, std::type_identity_t<T> value)
      : place_(place), old_(std::exchange(place, std::move(value))) {}
  ~Restore() { place_ = std::move(old_); }
  Restore(const Restore&) = delete;
  Restore& operator=(const Restore&) = delete;

 private:
  T& place_;
  T old_;
};

}  // namespace tile::check
