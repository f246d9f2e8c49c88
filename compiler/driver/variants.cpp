#include "compiler/driver/variants.h"

#include <algorithm>
#include <bit>
#include <map>

#include <set>
#include "compiler/dispatch/dispatcher.h"
#include "compiler/host/host_program.h"
#include "compiler/targets/generate.h"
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

std::vector<int> short_strides_of(const TensorArgument& tensor, const Parameter& parameter) {
  std::vector<int> strides(tensor.shape.size());
  int64_t bytes = byte_size(tensor.type);
  for (int axis = static_cast<int>(strides.size()) - 1; axis > 0; --axis) {
    if (parameter.shape[axis].size >= 0 || tensor.shape[axis] > kLongestShortStride) break;
    bytes *= tensor.shape[axis];
    if (bytes > kLongestShortStride || tensor.strides[axis - 1] != bytes) break;
    strides[axis - 1] = static_cast<int>(bytes);
  }
  return strides;
}

Assumptions::Tensor assumptions_met_by(const TensorArgument& tensor, const Parameter& parameter) {
  Assumptions::Tensor facts{alignment_of(tensor.address), unit_axis_of(tensor), {}, true};
  facts.short_strides = short_strides_of(tensor, parameter);
  for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    const int64_t stride = stride_for_launch(tensor.shape[axis], tensor.strides[axis]);
    facts.forward &= tensor.shape[axis] <= 1 || (stride > 0 && stride < TensorMap::kStrideLimit);
    facts.stride_remainders.push_back(static_cast<int>(stride & (kWidestAccess - 1)));
  }
  return facts;
}

Assumptions assumptions_met_by(const KernelManifest& kernel, const LaunchArguments& arguments) {
  Assumptions facts;
  for (size_t i = 0; i < arguments.values.size(); ++i) {
    const auto* tensor = std::get_if<TensorArgument>(&arguments.values[i]);
    facts.parameters.push_back(tensor ? assumptions_met_by(*tensor, kernel.parameters[i])
                                      : Assumptions::Tensor{});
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
    if (tensor.short_strides != rival.short_strides) tensor.short_strides.clear();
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

HostValues::Known inputs_of(const ir::Kernel& kernel, const LaunchArguments& arguments,
                            int processors) {
  return [&kernel, arguments, processors](const ir::Op& op) {
    const Step step = *input_of(kernel, op);
    const auto tensor = [&] { return std::get<TensorArgument>(arguments.values[step.index]); };
    switch (step.kind) {
      case Step::Kind::Argument:
        return std::get<Scalar>(arguments.values[step.index]);
      case Step::Kind::Size:
        return Scalar::from_int(step.type, arguments.sizes[step.index]);
      case Step::Kind::Address:
        return Scalar{step.type, tensor().address};
      case Step::Kind::Stride:
        return Scalar::from_int(step.type, stride_for_launch(tensor().shape[step.immediate],
                                                             tensor().strides[step.immediate]));
      case Step::Kind::Processors:
        return Scalar::from_int(step.type, processors);
      case Step::Kind::HasWorkspace:
        return Scalar::from_bool(arguments.has_workspace);
      default:
        return Scalar::from_bool(true);  // The tensors are disjoint.
    }
  };
}

void pair_up(const ir::Kernel& kernel, const KernelManifest& interface,
             const std::function<void(const ir::Kernel&, const KernelManifest&)>& visit) {
  if (!kernel.is_pipeline) visit(kernel, interface);
  for (size_t i = 0; i < kernel.launched.size(); ++i)
    pair_up(*kernel.launched[i], interface.launched[i], visit);
}

}  // namespace

struct FormChooser::Node {
  Forms forms;
  std::map<std::vector<Form>, KernelManifest> dispatchers = {};  // Their interfaces.

  const KernelManifest& dispatcher_for(const std::vector<Form>& among) {
    const auto [entry, is_new] = dispatchers.try_emplace(among);
    KernelManifest& interface = entry->second;
    if (!is_new) return interface;
    const Dispatcher dispatcher = make_dispatcher(forms, among);
    interface = write_dispatcher(dispatcher.pipeline);
    interface.is_pipeline = true;  // It has no variants of its own to collect.
    for (const auto& callee : dispatcher.pipeline.launched)
      interface.launched.push_back(describe_interface(*callee));
    return interface;
  }
};

// A first dry run finds the forms that each kernel needs. In a second, their dispatchers run too.
class FormChooser::Watcher final : public Launcher {
 public:
  explicit Watcher(FormChooser& chooser) : chooser_(chooser) {}

  void enter(const KernelManifest& kernel, const LaunchArguments& arguments) override {
    if (kernel.is_pipeline) return;
    if (has_chosen_) return collect(kernel, arguments);
    Forms& forms = chooser_.nodes_.at(&kernel)->forms;
    const bool is_disjoint = written_tensors_are_disjoint(kernel, arguments.values);
    chosen_[&kernel].insert(
        forms.best_for(inputs_of(forms.kernel(), arguments, chooser_.processors_), is_disjoint));
  }

  void finish_choosing() { has_chosen_ = true; }

  Variants variants_of(const KernelManifest& kernel) {
    if (const std::vector<Form> among = forms_of(kernel); !among.empty()) {
      Variants variants =
          collector_.variants_of(chooser_.nodes_.at(&kernel)->dispatcher_for(among));
      variants.forms = among;
      return variants;
    }
    if (!kernel.is_pipeline) return collector_.variants_of(kernel);
    Variants variants;
    for (const KernelManifest& callee : kernel.launched)
      variants.launched.push_back(variants_of(callee));
    return variants;
  }

 private:
  // The plain form sorts first, as a launch with overlapping tensors needs.
  std::vector<Form> forms_of(const KernelManifest& kernel) {
    const std::set<Form>& chosen = chosen_[&kernel];
    if (chosen == std::set{Form()}) return {};
    return {chosen.begin(), chosen.end()};
  }

  void collect(const KernelManifest& kernel, const LaunchArguments& arguments) {
    const std::vector<Form> among = forms_of(kernel);
    if (among.empty()) return collector_.enter(kernel, arguments);
    HostProgram(chooser_.nodes_.at(&kernel)->dispatcher_for(among), arguments, chooser_.processors_)
        .run(collector_, 0, kImaginaryWorkspace + kImaginaryWorkspace / 2);
  }

  FormChooser& chooser_;
  std::map<const KernelManifest*, std::set<Form>> chosen_;
  bool has_chosen_ = false;
  Collector collector_;
};

FormChooser::FormChooser(const ir::Kernel& kernel, const KernelManifest& interface,
                         const Target& target, int processors)
    : interface_(interface), processors_(processors) {
  pair_up(kernel, interface, [&](const ir::Kernel& each, const KernelManifest& manifest) {
    nodes_[&manifest] = std::make_unique<Node>(Node{{each, target}});
  });
}

FormChooser::~FormChooser() = default;

Variants FormChooser::variants_for(const LaunchArguments& arguments) {
  Watcher watcher(*this);
  const auto watch = [&] {
    if (!interface_.is_pipeline) return watcher.enter(interface_, arguments);
    HostProgram(interface_, arguments, processors_).run(watcher);
  };
  watch();
  watcher.finish_choosing();
  watch();
  return watcher.variants_of(interface_);
}

std::vector<Choice> FormChooser::best_auto_sizes(const LaunchArguments& arguments, size_t count) {
  Forms& forms = nodes_.at(&interface_)->forms;
  std::vector<Choice> choices;
  for (const int candidate :
       forms.best_candidates(inputs_of(forms.kernel(), arguments, processors_), count)) {
    const auto& sizes = forms.body_of({.candidate = candidate})->auto_values;
    choices.emplace_back(sizes.begin(), sizes.end());
  }
  return choices;
}

Variants variants_met_by(const KernelManifest& interface, const LaunchArguments& arguments,
                         int processors) {
  if (!interface.is_pipeline) return {.own = {assumptions_met_by(interface, arguments)}};
  Collector collector;
  HostProgram(interface, arguments, processors).run(collector);
  return collector.variants_of(interface);
}

}  // namespace tile
