#include "tools/tensor/tensor_source.h"

#include <fmt/format.h>

#include <cmath>
#include <limits>

#include "runtime/support/user_error.h"

namespace tile {
namespace {

static_assert(std::numeric_limits<long double>::digits >= 64, "it must hold every i64 and u64");

long double exact_value(Scalar value) {
  if (is_float(value.type)) return value.as_double();
  return is_signed(value.type) ? static_cast<long double>(value.as_int())
                               : static_cast<long double>(value.bits);
}

}  // namespace

Scalar Converter::operator()(Scalar value) {
  if (value.type == type_) return value;
  const std::optional<Scalar> result =
      is_float(type_) ? round_to_fit(value, type_) : convert(value, type_);
  if (result && (exact_value(*result) == exact_value(value) || std::isnan(result->as_double())))
    return *result;
  if (!result || !is_float(type_)) {
    const std::string text =
        is_float(value.type) ? fmt::format("{}", value.as_double()) : to_string(value);
    throw UserError(fmt::format("{} does not fit {}", text, name_of(type_)));
  }
  has_rounded_ = true;
  return *result;
}

HostTensor TensorSource::read(Converter& converter) const {
  HostTensor tensor(converter.type(), shape);
  fill(tensor, converter);
  return tensor;
}

}  // namespace tile
