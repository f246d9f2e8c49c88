#include "compiler/gradient/tangent/transposed.h"

#include "compiler/gradient/forward.h"

namespace tile::gradient {
namespace {

using Arguments = std::vector<LaunchOperand>;

constexpr std::string_view kSuffix = ".transposed";

// Of a parameter of T.
bool is_seed(const Kernel& kernel, int index) {
  return kernel.parameters[index].permission != Permission::Read;
}
bool is_result(const Kernel& kernel, int index) { return is_seed(*kernel.adjoint, index); }

LaunchOperand zeros_like(PipelineBuilder& host, int parameter) {
  return host.scratch(host.kernel().parameters[parameter].type, host.parameter(parameter).extents,
                      true);
}

}  // namespace

std::shared_ptr<const Kernel> transposed(Kernel linear, const std::set<int>& seeds) {
  Kernel pipeline = empty_pipeline(linear);
  pipeline.name += kSuffix;
  PipelineBuilder host(pipeline);
  Wanted wanted;
  Arguments arguments;
  Arguments gradients;
  for (int i = 0; i < std::ssize(pipeline.parameters); ++i) {
    Permission& permission = pipeline.parameters[i].permission;
    const bool is_linear = seeds.contains(i) || permission == Permission::Out;
    permission = seeds.contains(i) ? Permission::Out : Permission::Read;
    wanted.push_back(is_linear ? Gradient::Set : Gradient::None);
    arguments.push_back(seeds.contains(i) ? zeros_like(host, i) : host.parameter(i));
    if (is_linear) gradients.push_back(host.parameter(i));
  }
  arguments.insert(arguments.end(), gradients.begin(), gradients.end());
  launch_with_sizes(host, derive(linear, wanted, {}), arguments);
  host.prune();
  pipeline.adjoint = std::make_shared<const Kernel>(std::move(linear));
  return std::make_shared<const Kernel>(std::move(pipeline));
}

bool is_transposed(const Kernel& kernel) {
  return kernel.adjoint && kernel.name.ends_with(kSuffix);
}

// With g as the gradient of what T gives: that of r is F(p, g), and that of p is F's, weighed by r.
Kernel adjoint_of_transposed(const Kernel& primal, const Wanted& wanted,
                             const AdjointSettings& settings) {
  const Kernel& linear = *primal.adjoint;
  Kernel pipeline = empty_pipeline(primal);
  const std::map<int, int> buffers = declare_adjoint(pipeline, wanted);
  PipelineBuilder host(pipeline);
  const auto given = [&](int i) {
    return host.parameter(pipeline.buffers[buffers.at(i)].parameter);
  };

  Arguments arguments;
  Arguments gradients;
  Wanted of_linear = wanted;
  bool moves_point = false;
  for (int i = 0; i < std::ssize(wanted); ++i) {
    if (is_seed(primal, i)) {
      arguments.push_back(buffers.contains(i) ? given(i) : zeros_like(host, i));
      of_linear[i] = Gradient::None;
    } else if (is_result(primal, i)) {
      arguments.push_back(host.scratch(linear.parameters[i].type, host.parameter(i).extents));
      gradients.push_back(host.parameter(i));
      of_linear[i] = Gradient::Add;
    } else {
      arguments.push_back(host.parameter(i));
      if (buffers.contains(i)) gradients.push_back(given(i));
      moves_point |= wanted[i] != Gradient::None;
    }
  }
  launch_with_sizes(host, silent_forward(linear), arguments);
  for (const auto& [i, buffer] : buffers) {
    if (!is_result(primal, i)) continue;
    wanted[i] == Gradient::Set ? host.copy(arguments[i], given(i))
                               : host.add_to(arguments[i], given(i));
    arguments[i] = host.parameter(i);
  }
  arguments.insert(arguments.end(), gradients.begin(), gradients.end());
  if (moves_point) launch_with_sizes(host, derive(linear, of_linear, settings), arguments);
  host.prune();
  return pipeline;
}

// F's tangent gives F and its rate of change. Its transpose weighs those by r's tangent and by r.
Kernel tangent_of_transposed(const Kernel& primal, const Roles& roles, const std::string& prefix) {
  Kernel pipeline = empty_pipeline(primal);
  PipelineBuilder host(pipeline);
  const std::map<int, LaunchOperand> tangents = declare_tangents(host, roles, prefix);
  Arguments own;
  Arguments arguments;
  Arguments more;
  Roles of_linear = roles;
  std::set<int> seeds;
  for (int i = 0; i < std::ssize(roles); ++i) {
    own.push_back(host.parameter(i));
    if (is_seed(primal, i) || is_result(primal, i)) {
      arguments.push_back(tangents.contains(i) ? tangents.at(i) : zeros_like(host, i));
      of_linear[i] = is_seed(primal, i) ? Role::None : Role::Zero;
    } else {
      arguments.push_back(own[i]);
    }
    if (is_seed(primal, i)) seeds.insert(i);
    if (has_tangent(of_linear[i])) more.push_back(is_result(primal, i) ? own[i] : tangents.at(i));
  }
  arguments.insert(arguments.end(), more.begin(), more.end());
  launch_with_sizes(host, clone(primal), own);
  const auto moved = transposed(ForwardSweep(*primal.adjoint, of_linear, prefix).derive(), seeds);
  host.launch(moved, arguments, host.sizes_for(*moved));
  host.prune();
  return pipeline;
}

}  // namespace tile::gradient
