#include "runtime/launch/arguments.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <limits>
#include <numeric>

#include "runtime/abi/saved_buffer.h"
#include "runtime/support/array_text.h"
#include "runtime/support/user_error.h"

namespace tile {
namespace {

std::string describe(const LaunchArgument& argument) {
  if (const auto* scalar = std::get_if<Scalar>(&argument)) {
    return fmt::format("the {} {}", name_of(scalar->type), to_string(*scalar));
  }
  if (const auto* tensor = std::get_if<TensorArgument>(&argument)) {
    return format_array_type(tensor->type, tensor->shape);
  }
  return "nothing";
}

bool is_aligned(const TensorArgument& tensor) {
  uint64_t bits = tensor.address;
  for (size_t axis = 0; axis < tensor.strides.size(); ++axis) {
    bits |= static_cast<uint64_t>(stride_for_launch(tensor.shape[axis], tensor.strides[axis]));
  }
  return bits % byte_size(tensor.type) == 0;
}

class Binder {
 public:
  Binder(const KernelManifest& kernel, const LaunchArguments& arguments, std::span<int64_t> sizes)
      : kernel_(kernel), arguments_(arguments), sizes_(sizes) {}

  void bind() {
    for (size_t size = 0; size < sizes_.size(); ++size) sizes_[size] = given_size(size);
    for (size_t i = 0; i < kernel_.parameters.size(); ++i) {
      bind_parameter(kernel_.parameters[i], arguments_.values[i]);
    }
    for (size_t size = 0; size < sizes_.size(); ++size) check_size(size);
  }

 private:
  int64_t given_size(size_t size) const {
    return size < arguments_.sizes.size() ? arguments_.sizes[size] : kUnknownSize;
  }

  bool fits_index(int64_t extent) const {
    return kernel_.index_type == ScalarType::I64 || extent <= std::numeric_limits<int32_t>::max();
  }

  static std::string too_large(int64_t extent) {
    return fmt::format("{} does not fit an i32 index, so the kernel needs `index(i64)`", extent);
  }

  void bind_parameter(const Parameter& parameter, const LaunchArgument& given) {
    if (!parameter.is_tensor) {
      const auto* scalar = std::get_if<Scalar>(&given);
      if (!scalar || scalar->type != parameter.type) refuse_argument(parameter, given);
      return;
    }
    if (std::holds_alternative<std::monostate>(given) &&
        (parameter.permission == Permission::Out ||
         (has_saved_buffer(kernel_) && &parameter == &kernel_.parameters.back())))
      return;
    const auto* tensor = std::get_if<TensorArgument>(&given);
    if (!tensor || tensor->type != parameter.type) refuse_argument(parameter, given);
    if (tensor->shape.size() != parameter.shape.size()) {
      refuse_argument(
          parameter, given,
          fmt::format("the rank is {}, not {}", tensor->shape.size(), parameter.shape.size()));
    }
    if (!is_aligned(*tensor)) refuse_argument(parameter, given, "its elements are not aligned");
    for (size_t axis = 0; axis < parameter.shape.size(); ++axis) {
      bind_extent(parameter, given, parameter.shape[axis].size, tensor->shape[axis]);
    }
  }

  void bind_extent(const Parameter& parameter, const LaunchArgument& given, int size,
                   int64_t extent) {
    if (extent < 0) refuse_argument(parameter, given, "an extent is negative");
    if (!fits_index(extent)) refuse_argument(parameter, given, too_large(extent));
    if (size < 0) return;
    if (sizes_[size] == kUnknownSize) sizes_[size] = extent;
    if (sizes_[size] == extent) return;
    refuse_argument(parameter, given,
                    fmt::format("{} is {}, {}", kernel_.sizes[size], sizes_[size], origin(size)));
  }

  std::string origin(int size) const {
    for (size_t i = 0; i < kernel_.parameters.size() && given_size(size) == kUnknownSize; ++i) {
      const Parameter& parameter = kernel_.parameters[i];
      if (std::holds_alternative<TensorArgument>(arguments_.values[i]) &&
          std::ranges::count(parameter.shape, size, &Dimension::size) > 0) {
        return fmt::format("from `{}`", parameter.name);
      }
    }
    return "as given";
  }

  void check_size(size_t size) const {
    const std::string& name = kernel_.sizes[size];
    if (sizes_[size] < 0) {
      throw UserError(fmt::format("no argument tells the size {0}: give it, as in {0}=64", name));
    }
    if (!fits_index(sizes_[size])) {
      throw UserError(fmt::format("the size {} = {}", name, too_large(sizes_[size])));
    }
  }

  const KernelManifest& kernel_;
  const LaunchArguments& arguments_;
  std::span<int64_t> sizes_;
};

}  // namespace

std::string declared_type(const Parameter& parameter) {
  if (!parameter.is_tensor) return std::string(name_of(parameter.type));
  std::vector<std::string> extents;
  for (const Dimension& dimension : parameter.shape)
    extents.push_back((dimension.is_leading ? "..." : "") + dimension.text);
  const char* permission = parameter.permission == Permission::Out   ? "out "
                           : parameter.permission == Permission::Mut ? "mut "
                                                                     : "";
  return fmt::format("{}tensor<{}>[{}]", permission, name_of(parameter.type),
                     fmt::join(extents, ", "));
}

int find_combination(std::span<const KernelManifest> kernels, int first,
                     const std::function<bool(size_t)>& is_given) {
  const std::vector<Parameter>& all = kernels[first].parameters;
  const auto found = std::ranges::find_if(kernels, [&](const KernelManifest& kernel) {
    bool fits = kernel.name == kernels[first].name;
    for (size_t i = 0; fits && i < all.size(); ++i)
      fits = !all[i].is_optional ||
             (i < kernel.parameters.size() && kernel.parameters[i].is_absent() != is_given(i));
    return fits;
  });
  if (found != kernels.end()) return static_cast<int>(found - kernels.begin());
  throw UserError(fmt::format(
      "`{}` was compiled with -D making an optional tensor `none`, so that cannot be given",
      kernels[first].name));
}

std::vector<int> sizes_without_an_axis(const KernelManifest& kernel) {
  std::vector<int> sizes(kernel.sizes.size());
  std::iota(sizes.begin(), sizes.end(), 0);
  for (const Parameter& parameter : kernel.parameters) {
    for (const Dimension& dimension : parameter.shape) std::erase(sizes, dimension.size);
  }
  return sizes;
}

void refuse_argument(const Parameter& parameter, const LaunchArgument& given,
                     const std::string& reason) {
  throw UserError(fmt::format("parameter `{}` wants {}, but got {}{}{}", parameter.name,
                              declared_type(parameter), describe(given), reason.empty() ? "" : ": ",
                              reason));
}

void bind_arguments(const KernelManifest& kernel, const LaunchArguments& arguments,
                    std::span<int64_t> sizes) {
  if (arguments.values.size() != kernel.parameters.size()) {
    throw UserError(fmt::format("kernel `{}` takes {} arguments, but got {}", kernel.name,
                                kernel.parameters.size(), arguments.values.size()));
  }
  Binder(kernel, arguments, sizes).bind();
}

ByteRange byte_range(const TensorArgument& tensor) {
  ByteRange range{tensor.address, tensor.address + byte_size(tensor.type)};
  for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    if (tensor.shape[axis] == 0) return {};
    const int64_t stride = tensor.strides[axis];
    (stride < 0 ? range.begin : range.end) +=
        static_cast<uint64_t>(stride) * (tensor.shape[axis] - 1);
  }
  return range;
}

}  // namespace tile
