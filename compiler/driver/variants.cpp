#include "compiler/driver/variants.h"

#include <algorithm>
#include <bit>
#include <map>

#include "runtime/abi/tensor_map.h"
#include "runtime/launch/host_program.h"
#include "runtime/launch/overlap.h"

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

// What holds of both.
void weaken(Assumptions& facts, const Assumptions& other) {
  for (size_t i = 0; i < facts.parameters.size(); ++i) {
    Assumptions::Tensor& tensor = facts.parameters[i];
    const Assumptions::Tensor& rival = other.parameters[i];
    tensor.alignment = std::min(tensor.alignment, rival.alignment);
    if (tensor.unit_axis != rival.unit_axis) tensor.unit_axis = -1;
    if (tensor.stride_remainders != rival.stride_remainders) tensor.stride_remainders.clear();
    tensor.forward &= rival.forward;
  }
  for (size_t i = 0; i < facts.size_multiples.size(); ++i)
    facts.size_multiples[i] = std::min(facts.size_multiples[i], other.size_multiples[i]);
  facts.disjoint &= other.disjoint;
}

// Watches a pipeline's dry run. A loop may launch one kernel on views of every alignment, so past
// a few variants the last one serves all the rest.
class Collector final : public Launcher {
 public:
  void enter(const KernelManifest& kernel, const LaunchArguments& arguments) override {
    constexpr size_t kMostVariants = 3;
    if (kernel.is_pipeline) return;
    const Assumptions facts = assumptions_met_by(kernel, arguments);
    std::vector<Assumptions>& seen = seen_[&kernel];
    if (std::ranges::count(seen, facts) > 0) return;
    if (seen.size() < kMostVariants) return seen.push_back(facts);
    weaken(seen.back(), facts);
  }

  Variants variants_of(const KernelManifest& kernel) {
    Variants variants{seen_[&kernel]};
    for (const KernelManifest& callee : kernel.launched)
      variants.launched.push_back(variants_of(callee));
    return variants;
  }

 private:
  std::map<const KernelManifest*, std::vector<Assumptions>> seen_;
};

}  // namespace

Variants variants_met_by(const KernelManifest& interface, const LaunchArguments& arguments,
                         int processors) {
  if (!interface.is_pipeline) return {.own = {assumptions_met_by(interface, arguments)}};
  Collector collector;
  HostProgram(interface, arguments, processors).run(collector);
  return collector.variants_of(interface);
}

}  // namespace tile
