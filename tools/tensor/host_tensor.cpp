#include "tools/tensor/host_tensor.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "runtime/support/array_text.h"
#include "runtime/support/user_error.h"

namespace tile {
namespace {

static_assert(std::endian::native == std::endian::little && alignof(std::max_align_t) >= 16);

constexpr int64_t kMostElementsPrinted = 1000;

}  // namespace

std::optional<int64_t> tensor_bytes(const Shape& shape, int element_bytes) {
  int64_t bytes = element_bytes;
  for (const int64_t extent : shape) {
    if (extent < 0 || __builtin_mul_overflow(bytes, std::max<int64_t>(extent, 1), &bytes))
      return {};
  }
  return std::ranges::count(shape, 0) > 0 ? 0 : bytes;
}

HostTensor::HostTensor(ScalarType type, Shape shape)
    : type_(type), width_(byte_size(type)), shape_(std::move(shape)), strides_(shape_.size()) {
  // calloc's fresh pages are zero without being touched, so reading a file writes them only once.
  const std::optional<int64_t> bytes = tensor_bytes(shape_, width_);
  if (bytes) data_.reset(static_cast<std::byte*>(std::calloc(std::max<int64_t>(*bytes, 16), 1)));
  if (!data_) {
    throw UserError(fmt::format("there is no memory for {}", format_array_type(type, shape_)));
  }
  size_ = *bytes / width_;
  int64_t stride = width_;
  for (size_t axis = shape_.size(); axis-- > 0;) {
    strides_[axis] = stride;
    stride *= std::max<int64_t>(shape_[axis], 1);
  }
}

Scalar HostTensor::get(int64_t index) const {
  Scalar value{type_, 0};
  std::memcpy(&value.bits, data_.get() + index * width_, width_);
  return value;
}

void HostTensor::set(int64_t index, Scalar value) {
  std::memcpy(data_.get() + index * width_, &value.bits, width_);
}

std::string format_tensor(std::string_view name, const HostTensor& tensor) {
  const std::string values = format_array(
      tensor.shape(), [&](int64_t i) { return tensor.get(i); },
      tensor.size() > kMostElementsPrinted);
  return fmt::format("{}: {} ={}{}", name, format_array_type(tensor.type(), tensor.shape()),
                     tensor.shape().size() > 1 && tensor.size() > 0 ? '\n' : ' ', values);
}

}  // namespace tile
