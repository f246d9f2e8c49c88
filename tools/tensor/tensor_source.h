// A kernel's types can depend on its arguments' types and shapes, and the arguments must then be
// converted to the kernel's types. So a value is first only described, and is read later, straight
// into the type that is wanted: there is never a second copy.
#pragma once

#include <functional>

#include "tools/tensor/host_tensor.h"

namespace tile {

// Converts values to one type: a float may be rounded, and everything else must fit.
class Converter {
 public:
  explicit Converter(ScalarType type) : type_(type) {}

  ScalarType type() const { return type_; }
  // Throws a UserError that shows the value if it does not fit.
  Scalar operator()(Scalar value);
  // For a float that has no exact value to keep: a typed-in 0.1, or a random number.
  Scalar nearest(Scalar value) const { return Converter(type_)(value); }
  bool has_rounded() const { return has_rounded_; }

 private:
  ScalarType type_;
  bool has_rounded_ = false;
};

struct TensorSource {
  ScalarType type = ScalarType::F32;
  Shape shape;
  std::string file;  // Empty for typed-in and generated values, whose `type` is only a default.
  // Sets every element that is not zero.
  std::function<void(HostTensor&, Converter&)> fill;

  HostTensor read(Converter& converter) const;
};

}  // namespace tile
