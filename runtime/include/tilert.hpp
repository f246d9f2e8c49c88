// tilert.h for C++17: exceptions, an owner of modules, and tensors that hold their shapes.
#ifndef TILERT_HPP
#define TILERT_HPP

#include <algorithm>
#include <array>
#include <initializer_list>
#include <memory>
#include <stdexcept>
#include <string_view>
#include <type_traits>

#include "tilert.h"

namespace tilert {

class Error : public std::runtime_error {
 public:
  explicit Error(tilert_status status) : std::runtime_error(tilert_error()), status_(status) {}
  tilert_status status() const { return status_; }

 private:
  tilert_status status_;
};

inline void check(tilert_status status) {
  if (status != TILERT_OK) throw Error(status);
}

constexpr DLDevice cpu() { return {kDLCPU, 0}; }
constexpr DLDevice cuda(int ordinal = 0) { return {kDLCUDA, ordinal}; }

// Specialize it for a type such as __nv_bfloat16.
template <class T>
inline constexpr DLDataType element_type = [] {
  static_assert(std::is_arithmetic_v<T>, "specialize tilert::element_type for this type");
  constexpr uint8_t kBool = 6;  // An older dlpack.h, if that came first, has no name for it.
  return DLDataType{std::is_same_v<T, bool>       ? kBool
                    : std::is_floating_point_v<T> ? uint8_t{kDLFloat}
                    : std::is_signed_v<T>         ? uint8_t{kDLInt}
                                                  : uint8_t{kDLUInt},
                    uint8_t{8 * sizeof(T)}, 1};
}();

// A view of memory that the caller owns. It passes for a `const DLTensor*`.
class Tensor {
 public:
  using Extents = std::initializer_list<int64_t>;

  // Strides count elements. Without them the tensor is dense and row-major.
  template <class T>
  Tensor(DLDevice device, T* data, Extents shape, Extents strides = {}) {
    if (shape.size() > shape_.size() || (strides.size() != 0 && strides.size() != shape.size())) {
      throw std::invalid_argument("a tensor has at most 8 axes, and a stride for each or for none");
    }
    std::copy(shape.begin(), shape.end(), shape_.begin());
    std::copy(strides.begin(), strides.end(), strides_.begin());
    view_ = {const_cast<std::remove_const_t<T>*>(data),
             device,
             static_cast<int32_t>(shape.size()),
             element_type<std::remove_const_t<T>>,
             shape_.data(),
             strides.size() == 0 ? nullptr : strides_.data(),
             0};
  }

  Tensor(const Tensor& other) { *this = other; }
  Tensor& operator=(const Tensor& other) {
    shape_ = other.shape_;
    strides_ = other.strides_;
    view_ = other.view_;
    view_.shape = shape_.data();
    if (view_.strides) view_.strides = strides_.data();
    return *this;
  }

  operator const DLTensor*() const { return &view_; }

 private:
  std::array<int64_t, 8> shape_{};
  std::array<int64_t, 8> strides_{};
  DLTensor view_{};
};

// A .ptx file from tilec.
class Module {
 public:
  explicit Module(std::string_view ptx) {
    tilert_module* module = nullptr;
    check(tilert_load(ptx.data(), ptx.size(), &module));
    module_.reset(module);
  }

  tilert_module* get() const { return module_.get(); }

  // Each argument is a number, a Tensor, a `const DLTensor*`, or nullptr for `none`.
  template <class... Arguments>
  void launch(const char* kernel, const tilert_options& options,
              const Arguments&... arguments) const {
    const std::array<tilert_argument, sizeof...(arguments)> all{argument(arguments)...};
    check(tilert_launch(get(), kernel, all.data(), all.size(), &options));
  }

 private:
  template <class T>
  static tilert_argument argument(const T& value) {
    if constexpr (std::is_floating_point_v<T>) {
      return tilert_float(static_cast<double>(value));
    } else if constexpr (std::is_signed_v<T>) {
      return tilert_int(value);
    } else if constexpr (std::is_unsigned_v<T>) {
      return tilert_uint(value);
    } else {
      return tilert_tensor(value);
    }
  }

  std::unique_ptr<tilert_module, void (*)(tilert_module*)> module_{nullptr, tilert_unload};
};

}  // namespace tilert

#endif
