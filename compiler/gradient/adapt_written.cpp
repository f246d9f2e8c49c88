// An adjoint written by hand takes every gradient, and either sets each or adds to it. A pipeline
// around it makes up the difference to what the caller asks for.
#include "compiler/gradient/derive.h"

namespace tile::gradient {
namespace {

class Adapter {
 public:
  Adapter(const Kernel& primal, const Wanted& wanted)
      : primal_(primal), wanted_(wanted), pipeline_(empty_pipeline(primal)) {}

  Kernel adapt() && {
    given_ = declare_adjoint(pipeline_, wanted_);
    std::vector<LaunchOperand> arguments;
    for (int i = 0; i < std::ssize(wanted_); ++i) arguments.push_back(host_.parameter(i));
    const std::vector<LaunchOperand> originals = arguments;
    // A pipeline makes an `out` tensor `mut` if its earlier contents count.
    std::map<int, LaunchOperand> overwritten;
    for (int i = 0; i < std::ssize(wanted_); ++i) {
      if (!is_float(primal_.parameters[i].type)) continue;
      const Permission taken = primal_.adjoint->parameters[arguments.size()].permission;
      arguments.push_back(argument_for(i, originals[i], taken));
      if (taken == Permission::Read && primal_.parameters[i].permission == Permission::Mut &&
          given_.contains(i))
        overwritten[i] = given(i);
    }
    host_.launch(primal_.adjoint, arguments, host_.sizes_for(*primal_.adjoint));
    for (const auto& [part, sum] : parts_) host_.add_to(part, sum);
    clear_where_written(host_, primal_, originals, overwritten);
    host_.prune();
    return std::move(pipeline_);
  }

 private:
  LaunchOperand given(int parameter) const {
    return host_.parameter(pipeline_.buffers[given_.at(parameter)].parameter);
  }

  LaunchOperand argument_for(int index, const LaunchOperand& like, Permission taken) {
    const Parameter& parameter = primal_.parameters[index];
    if (!given_.contains(index))
      return host_.scratch(parameter.type, like.extents, taken != Permission::Out);
    if (parameter.permission != Permission::Read) return given(index);
    if (taken == Permission::Out && wanted_[index] == Gradient::Add)
      return parts_.emplace_back(host_.scratch(parameter.type, like.extents), given(index)).first;
    if (taken == Permission::Mut && wanted_[index] == Gradient::Set) host_.clear(given(index));
    return given(index);
  }

  const Kernel& primal_;
  const Wanted& wanted_;
  Kernel pipeline_;
  PipelineBuilder host_{pipeline_};
  std::map<int, int> given_;
  std::vector<std::pair<LaunchOperand, LaunchOperand>>
      parts_;  // What the adjoint sets, and what that is added to.
};

}  // namespace

// Only the kernel itself tells which elements it writes: its derived adjoint zeroes just those.
void clear_where_written(PipelineBuilder& host, const Kernel& primal,
                         std::vector<LaunchOperand> arguments,
                         const std::map<int, LaunchOperand>& tensors) {
  Kernel body = clone(primal);
  body.adjoint.reset();
  Wanted wanted(primal.parameters.size(), Gradient::None);
  for (const auto& [parameter, tensor] : tensors) {
    if (primal.buffers[buffer_of_parameter(primal, parameter)].is_filled) {
      host.clear(tensor);
      continue;
    }
    body.parameters[parameter].permission = Permission::Mut;
    wanted[parameter] = Gradient::Add;
    arguments.push_back(tensor);
  }
  if (arguments.size() > wanted.size())
    launch_with_sizes(host, derive(body, wanted, {}), arguments);
}

Kernel adapt_written(const Kernel& primal, const Wanted& wanted) {
  return Adapter(primal, wanted).adapt();
}

}  // namespace tile::gradient
