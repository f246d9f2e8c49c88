#include "compiler/driver/specialize.h"

#include <bit>

#include "runtime/abi/tensor_map.h"

namespace tile {
namespace {

int alignment_of(uint64_t number) { return 1 << std::countr_zero(number | kWidestAccess); }

// An axis of one element counts, but a longer one is of more use.
int unit_axis_of(const TensorArgument& tensor) {
  int single = -1;
  for (int axis = static_cast<int>(tensor.shape.size()) - 1; axis >= 0; --axis) {
    if (tensor.shape[axis] > 1 && tensor.strides[axis] == byte_size(tensor.type)) return axis;
    if (tensor.shape[axis] == 1 && single < 0) single = axis;
  }
  return single;
}

Assumptions::Tensor assumptions_met_by(const TensorArgument& tensor) {
  Assumptions::Tensor facts{alignment_of(tensor.address), unit_axis_of(tensor), {}, true};
  for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    const int64_t stride = stride_for_launch(tensor.shape[axis], tensor.strides[axis]);
    facts.forward &= tensor.shape[axis] <= 1 || (stride > 0 && stride < TensorMap::kStrideLimit);
    facts.stride_remainders.push_back(static_cast<int>(stride & (kWidestAccess - 1)));
  }
  return facts;
}

}  // namespace

Assumptions assumptions_met_by(const KernelManifest& kernel, const LaunchArguments& arguments) {
  Assumptions facts;
  for (const LaunchArgument& value : arguments.values) {
    const auto* tensor = std::get_if<TensorArgument>(&value);
    facts.parameters.push_back(tensor ? assumptions_met_by(*tensor) : Assumptions::Tensor{});
  }
  for (const int64_t size : arguments.sizes) facts.size_multiples.push_back(alignment_of(size));
  facts.disjoint = written_tensors_are_disjoint(kernel, arguments.values);
  return facts;
}

}  // namespace tile
