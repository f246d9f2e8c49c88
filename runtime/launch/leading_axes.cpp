#include "runtime/launch/leading_axes.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "runtime/support/user_error.h"

namespace tile {

TensorArgument LeadingAxes::merged(const Parameter& parameter, const TensorArgument& tensor) {
  // As many as NumPy has. An output with thousands could be neither printed nor saved.
  constexpr size_t kMostAxes = 64;
  if (tensor.shape.size() > kMostAxes) {
    throw UserError(fmt::format("parameter `{}` takes at most {} axes, but got {}", parameter.name,
                                kMostAxes, tensor.shape.size()));
  }
  const size_t rest = parameter.shape.size() - 1;
  if (tensor.shape.size() < rest)
    refuse_argument(parameter, tensor,
                    fmt::format("the rank is {}, not {} or more", tensor.shape.size(), rest));
  const std::span leading = tensor.shape.first(tensor.shape.size() - rest);
  const Given& first = by_size_
                           .try_emplace(parameter.shape[0].text,
                                        Given{{leading.begin(), leading.end()}, parameter.name})
                           .first->second;
  if (!std::ranges::equal(first.shape, leading)) {
    refuse_argument(parameter, tensor,
                    fmt::format("...{} is [{}], from `{}`", parameter.shape[0].text,
                                fmt::join(first.shape, ", "), first.parameter));
  }
  const bool is_strided = !tensor.strides.empty() && std::ranges::count(tensor.shape, 0) == 0;
  int64_t count = 1;
  int64_t stride = 0;
  for (size_t axis = leading.size(); axis-- > 0;) {
    if (is_strided && count == 1) stride = tensor.strides[axis];
    if (is_strided && leading[axis] > 1 &&
        static_cast<uint64_t>(tensor.strides[axis]) != static_cast<uint64_t>(stride) * count)
      refuse_argument(parameter, tensor,
                      "no one stride steps through its leading axes: give a contiguous copy");
    if (leading[axis] < 0 || __builtin_mul_overflow(count, leading[axis], &count))
      refuse_argument(parameter, tensor, "its leading axes have an impossible size");
  }
  const auto after = [&](int64_t head, std::span<const int64_t> all) -> std::span<const int64_t> {
    std::vector<int64_t>& kept = kept_.emplace_back(1, head);
    kept.insert(kept.end(), all.end() - static_cast<ptrdiff_t>(rest), all.end());
    return kept;
  };
  const bool has_strides = tensor.strides.size() == tensor.shape.size();
  return {tensor.type, tensor.address, after(count, tensor.shape),
          has_strides ? after(stride, tensor.strides) : tensor.strides};
}

void LeadingAxes::merge(std::span<const Parameter> parameters, std::span<LaunchArgument> values) {
  const auto leading_tensor = [&](size_t i) {
    return i < parameters.size() && has_leading_axes(parameters[i])
               ? std::get_if<TensorArgument>(&values[i])
               : nullptr;
  };
  bool has_other_rank = false;
  for (size_t i = 0; i < values.size(); ++i)
    has_other_rank |= leading_tensor(i) != nullptr &&
                      leading_tensor(i)->shape.size() != parameters[i].shape.size();
  for (size_t i = 0; has_other_rank && i < values.size(); ++i) {
    if (TensorArgument* tensor = leading_tensor(i)) *tensor = merged(parameters[i], *tensor);
  }
}

std::vector<int64_t> LeadingAxes::restored(const Parameter& parameter,
                                           std::vector<int64_t> shape) const {
  if (!has_leading_axes(parameter) || !by_size_.contains(parameter.shape[0].text)) return shape;
  const std::vector<int64_t>& leading = by_size_.at(parameter.shape[0].text).shape;
  shape.insert(shape.erase(shape.begin()), leading.begin(), leading.end());
  return shape;
}

}  // namespace tile
