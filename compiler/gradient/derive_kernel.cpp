// A kernel's adjoint is one kernel, in a pipeline if it needs scratch tensors or zeros.
#include <algorithm>

#include "compiler/analysis/aliasing.h"
#include "compiler/analysis/host_values.h"
#include "compiler/analysis/uniformity.h"
#include "compiler/gradient/derive.h"
#include "compiler/gradient/forward.h"
#include "compiler/gradient/rules/cancelling.h"
#include "compiler/gradient/rules/masking.h"
#include "compiler/gradient/rules/wide_rules.h"
#include "compiler/gradient/sweep.h"
#include "compiler/transform/combine_atomics.h"
#include "compiler/transform/dead_code.h"
#include "compiler/transform/interchange.h"
#include "compiler/transform/plain_accesses.h"
#include "compiler/transform/prefetch_loads.h"
#include "compiler/transform/regrid.h"

namespace tile::gradient {
namespace {

class KernelDerivation {
 public:
  KernelDerivation(const Kernel& primal, const Wanted& wanted)
      : primal_(primal),
        wanted_(wanted),
        kernel_(clone(primal)),
        pipeline_(empty_pipeline(primal)) {}

  Kernel derive() && {
    given_ = declare_adjoint(pipeline_, wanted_);
    sweep();
    for (int i = 0; i < std::ssize(pipeline_.parameters); ++i)
      arguments_.push_back(host_.parameter(i));
    arguments_.resize(kernel_.parameters.size());
    std::erase_if(gradients_, [&](const auto& entry) {
      const bool is_written = primal_.parameters[entry.first].permission != Permission::Read;
      if (is_written) place_gradient(entry.first, entry.second);
      return is_written;
    });
    if (kernel_.parameters.size() == pipeline_.parameters.size()) split_products();
    const std::vector<LaunchOperand> arguments_of_parts = arguments_;
    for (const auto& [parameter, buffer] : gradients_) place_gradient(parameter, buffer);
    for (const auto& [buffer, copy] : buffers_.copies)
      place_copy(kernel_.buffers[buffer].parameter, copy);

    clean();
    hoist_loads(kernel_, seeds_);
    make_persistent(kernel_);
    clean();
    analyze_uniformity(kernel_);
    if (!needs_pipeline_ && parts_.empty() &&
        kernel_.parameters.size() == pipeline_.parameters.size())
      return std::move(kernel_);
    launch(std::move(kernel_), arguments_);
    for (Kernel& part : parts_) launch(std::move(part), arguments_of_parts);
    for (const auto& finish : afterwards_) finish();
    host_.prune();
    return std::move(pipeline_);
  }

 private:
  void clean() {
    canonicalize(kernel_);
    remove_dead_code(kernel_);
  }

  void launch(Kernel kernel, const std::vector<LaunchOperand>& arguments) {
    bool writes = false;
    walk(kernel.body, [&](const Op& op) { writes |= writes_memory(op); });
    if (!writes) return;
    const Values sizes = host_.sizes_for(kernel);
    host_.launch(std::make_shared<const Kernel>(std::move(kernel)), arguments, sizes);
  }

  // Gives inputs' gradients kernels of their own, where that spares them atomics.
  void split_products() {
    if (!contains(kernel_.body, OpKind::Matmul)) return;
    clean();
    Kernel rest = clone(kernel_);
    const std::set<int> kept = keep_costly_operands(rest);
    std::erase_if(gradients_, [&](const auto& entry) {
      const auto [parameter, buffer] = entry;
      std::optional<Kernel> part = interchange(rest, buffer, kept);
      if (!part || !place_plainly(*part, parameter, buffer)) return false;
      analyze_uniformity(parts_.emplace_back(std::move(*part)));
      keep_only(rest, [buffer = entry.second](const Op& op) {
        return op.regions.empty() && has_effects(op) && (!is_access(op) || buffer_of(op) != buffer);
      });
      return true;
    });
    if (parts_.empty()) return;
    kernel_ = std::move(rest);
    for (const int buffer : kept) {
      Values extents;
      ValueMap copies;
      for (const Value* extent : extents_of(kernel_, buffer))
        extents.push_back(copy_for_host(host_, extent, copies));
      arguments_.push_back(host_.scratch(kernel_.buffers[buffer].element, extents));
    }
  }

  bool is_set(int parameter) const {
    return primal_.parameters[parameter].permission == Permission::Read &&
           wanted_[parameter] == Gradient::Set;
  }

  bool place_plainly(Kernel& kernel, int parameter, int buffer) {
    const Parameter& own = primal_.parameters[parameter];
    const bool is_seed = own.permission == Permission::Out;
    if (!make_plain(kernel, {buffer, own.type, is_set(parameter), is_seed})) return false;
    if (is_seed) seeds_.insert(buffer);
    if (is_set(parameter)) {
      clear_unless(Footprints(kernel).touch_all(accesses_to(kernel, buffer), host_),
                   arguments_[kernel.buffers[buffer].parameter]);
    }
    return true;
  }

  void sweep() {
    normalize(kernel_);
    detach_cancelling(kernel_);
    widen_rules(kernel_);
    mask_rules(kernel_);
    const IterationCounts iterations = count_iterations(kernel_);
    analyze_uniformity(kernel_);
    const Flow flow(kernel_);
    const Flow::Nodes needed = needed_in(kernel_, flow, wanted_);
    const MemoryPlan memory(kernel_);

    gradients_ = declare_adjoint(kernel_, wanted_);
    for (int i = 0; i < std::ssize(wanted_); ++i) {
      const Parameter& parameter = primal_.parameters[i];
      const int buffer = buffer_of_parameter(kernel_, i);
      // A gradient may pass through a `mut` tensor whose own is not wanted.
      if (is_float(parameter.type) && !gradients_.contains(i) && needed.contains(buffer))
        gradients_[i] = declare_like(kernel_, i, gradient_name(parameter.name), parameter.type,
                                     Permission::Mut);
      if (memory.changing_buffers().contains(buffer))
        buffers_.copies[buffer] =
            declare_like(kernel_, i, parameter.name + ".copy", parameter.type, Permission::Mut);
      if (!gradients_.contains(i)) continue;
      (buffer < 0 ? buffers_.scalar_gradients[i] : buffers_.gradients[buffer]) = gradients_[i];
      if (parameter.permission == Permission::Out) buffers_.seeds.insert(gradients_[i]);
    }
    Sweep(kernel_, flow, needed, iterations, memory, buffers_).derive();
    strip_rules(kernel_.body);
    kernel_.hints.live_tiles = 2;
    kernel_.hints.occupancy = 0;
    clean();
    combine_atomics(kernel_);
    clean();
  }

  // Gives the kernel a scratch tensor for the buffer.
  LaunchOperand use_scratch(int buffer, const LaunchOperand& like, ScalarType type, bool zeroed) {
    const int position = kernel_.buffers[buffer].parameter;
    kernel_.buffers[buffer].element = kernel_.parameters[position].type = type;
    kernel_.parameters[position].permission = Permission::Mut;
    needs_pipeline_ = true;
    return arguments_[position] = host_.scratch(type, like.extents, zeroed);
  }

  void place_copy(int parameter, int buffer) {
    const int position = kernel_.buffers[buffer].parameter;
    if (accesses_to(kernel_, buffer).empty()) {
      kernel_.parameters[position].permission = Permission::Read;
      arguments_[position] = arguments_[parameter];
    } else {
      host_.copy(arguments_[parameter], use_scratch(buffer, arguments_[parameter],
                                                    primal_.parameters[parameter].type, false));
    }
  }

  void place_gradient(int parameter, int buffer) {
    const Parameter& own = primal_.parameters[parameter];
    const bool is_given = given_.contains(parameter);
    const bool is_input = own.permission == Permission::Read;
    const bool is_seed = own.permission == Permission::Out;
    if (!is_given) {
      use_scratch(buffer, arguments_[parameter], wide(own.type), true);
      return;
    }
    const LaunchOperand given = arguments_[kernel_.buffers[buffer].parameter];
    if (place_plainly(kernel_, parameter, buffer)) return;
    if (own.type == wide(own.type) && !is_seed) {
      if (is_set(parameter)) clear_unless(host_.boolean(false), given);
    } else {
      const LaunchOperand sums = use_scratch(buffer, given, wide(own.type), is_input);
      if (!is_input) host_.copy(given, sums);
      if (is_seed) return;
      afterwards_.emplace_back([=, this] {
        is_input && !is_set(parameter) ? host_.add_to(sums, given) : host_.copy(sums, given);
      });
    }
  }

  void clear_unless(Value* covered, const LaunchOperand& tensor) {
    if (constant_int(covered) == 1) return;
    needs_pipeline_ = true;
    const auto clear = [&](const Values&) {
      host_.clear(tensor);
      return Values();
    };
    host_.branch(covered, [](const Values&) { return Values(); }, clear);
  }

  const Kernel& primal_;
  const Wanted& wanted_;
  Kernel kernel_;
  Kernel pipeline_;
  PipelineBuilder host_{pipeline_};
  std::map<int, int> given_;      // The pipeline's gradient buffers, by parameter.
  std::map<int, int> gradients_;  // The kernel's.
  AdjointBuffers buffers_;
  std::set<int> seeds_;  // Buffers that are read as the caller gave them.
  std::vector<LaunchOperand> arguments_;
  std::vector<std::function<void()>> afterwards_;
  std::vector<Kernel> parts_;  // Launched after the kernel.
  bool needs_pipeline_ = false;
};

}  // namespace

Kernel derive_kernel(const Kernel& primal, const Wanted& wanted) {
  return KernelDerivation(primal, wanted).derive();
}

}  // namespace tile::gradient
