#pragma once

#include <cstdlib>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/abi/scalar.h"

namespace tile {

using Shape = std::vector<int64_t>;

// Nothing if an extent is negative or the result is beyond any memory.
std::optional<int64_t> tensor_bytes(const Shape& shape, int element_bytes);

// A row-major tensor in the host's memory, aligned for the widest access. It starts as zeros.
class HostTensor {
 public:
  HostTensor(ScalarType type, Shape shape);

  ScalarType type() const { return type_; }
  const Shape& shape() const { return shape_; }
  const Shape& strides() const { return strides_; }  // In bytes.
  int64_t size() const { return size_; }
  std::span<std::byte> bytes() const { return {data_.get(), static_cast<size_t>(size_ * width_)}; }

  Scalar get(int64_t index) const;
  // The value has the tensor's type.
  void set(int64_t index, Scalar value);

 private:
  struct Free {
    void operator()(std::byte* data) const { std::free(data); }
  };

  ScalarType type_;
  int width_;
  Shape shape_;
  Shape strides_;
  int64_t size_ = 0;
  std::unique_ptr<std::byte, Free> data_;
};

// "y: f32[3] = [1 2 3]". A matrix starts on the next line, and a large tensor is a summary.
std::string format_tensor(std::string_view name, const HostTensor& tensor);

}  // namespace tile
