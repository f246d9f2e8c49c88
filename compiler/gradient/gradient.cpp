#include "compiler/gradient/gradient.h"

#include <fmt/format.h>

#include <algorithm>

#include "compiler/analysis/uniformity.h"
#include "compiler/diagnostics/diagnostic.h"
#include "compiler/gradient/derive.h"
#include "compiler/gradient/fix_order.h"
#include "compiler/gradient/forward.h"
#include "compiler/transform/dead_code.h"

namespace tile {
namespace gradient {

bool has_gradient(const Kernel& primal, const Wanted& wanted, int parameter) {
  return is_float(primal.parameters[parameter].type) && wanted[parameter] != Gradient::None;
}

Flow::Nodes needed_in(const Kernel& primal, const Flow& flow, const Wanted& wanted) {
  Flow::Nodes sources;
  Flow::Nodes sinks;
  for (int i = 0; i < std::ssize(wanted); ++i) {
    const Permission permission = primal.parameters[i].permission;
    if (wanted[i] != Gradient::None && permission != Permission::Out)
      sources.merge(nodes_of(primal, i));
    if (has_gradient(primal, wanted, i) && permission != Permission::Read)
      sinks.merge(nodes_of(primal, i));
  }
  return flow.between(sources, sinks);
}

int declare_like(Kernel& kernel, int parameter, const std::string& name, ScalarType type,
                 Permission permission) {
  const int model = buffer_of_parameter(kernel, parameter);
  const int buffer = static_cast<int>(kernel.buffers.size());
  const Span span = model < 0 ? kernel.span : kernel.buffers[model].span;
  kernel.buffers.push_back({name, type, static_cast<int>(kernel.parameters.size()), {}, span});
  kernel.parameters.push_back({name, type, true, permission, kernel.parameters[parameter].shape});
  Builder(kernel, kernel.body, span)
      .add(OpKind::Extents, model < 0 ? Values() : extents_of(kernel, model), {}, buffer);
  return buffer;
}

std::map<int, int> declare_adjoint(Kernel& kernel, const Wanted& wanted) {
  std::map<int, int> buffers;
  for (int i = 0; i < std::ssize(wanted); ++i) {
    const Parameter parameter = kernel.parameters[i];
    kernel.parameters[i].permission = Permission::Read;
    if (!has_gradient(kernel, wanted, i)) continue;
    const bool is_set = parameter.permission == Permission::Read && wanted[i] == Gradient::Set;
    const Permission permission = parameter.permission == Permission::Out ? Permission::Read
                                  : is_set                                ? Permission::Out
                                                                          : Permission::Mut;
    buffers[i] = declare_like(kernel, i, gradient_name(parameter.name), parameter.type, permission);
  }
  kernel.name = adjoint_name(kernel.name);
  return buffers;
}

Kernel empty_pipeline(const Kernel& primal) {
  Kernel pipeline = clone(primal);
  strip_rules(pipeline.body);
  keep_only(pipeline, [](const Op& op) { return op.kind == OpKind::Extents; });
  pipeline.is_pipeline = true;
  pipeline.has_blocks = false;
  pipeline.threads = 0;
  pipeline.launched.clear();
  pipeline.in_place.clear();
  pipeline.adjoint.reset();
  return pipeline;
}

void launch_with_sizes(PipelineBuilder& host, Kernel callee,
                       const std::vector<LaunchOperand>& arguments) {
  const Values sizes = host.sizes_for(callee);
  host.launch(std::make_shared<const Kernel>(std::move(callee)), arguments, sizes);
}

namespace {

// A kernel may be given one tensor twice. An adjoint's proofs do not allow for that.
void require_separate_gradients(Kernel& adjoint) {
  using enum ScalarOp;
  Builder out(adjoint, adjoint.body, adjoint.span);
  std::map<int, Value*> addresses;
  for (int buffer = 0; buffer < std::ssize(adjoint.buffers); ++buffer) {
    if (adjoint.buffers[buffer].parameter >= 0)
      addresses[buffer] = out.value(OpKind::Address, {}, {ScalarType::I64}, buffer);
  }
  const auto declared = [&](int buffer) -> const Parameter& {
    return adjoint.parameters[adjoint.buffers[buffer].parameter];
  };
  for (const auto& [buffer, address] : addresses) {
    const Parameter& own = declared(buffer);
    if (own.permission == Permission::Read) continue;
    Value* shared = out.boolean(false);
    for (const auto& [other, rival] : addresses) {
      if (other != buffer && declared(other).type == own.type &&
          declared(other).shape.size() == own.shape.size())
        shared = out(Or, {shared, out(Eq, {address, rival})});
    }
    for (Value* extent : extents_of(adjoint, buffer))
      shared = out(And, {shared, out(Gt, {extent, out.number_like(extent, 0)})});
    out.add(OpKind::Require, {out(Not, {shared})}, {},
            fmt::format("`{}` is written, so it cannot be another argument too", own.name));
  }
  analyze_uniformity(adjoint);
}

}  // namespace
}  // namespace gradient

Gradient GradientRequest::of(const Parameter& parameter) const {
  if (!is_float(parameter.type)) return Gradient::None;
  const auto found = named.find(parameter.name);
  return found == named.end() ? others : found->second;
}

namespace {

gradient::Wanted wanted_by(const ir::Kernel& kernel, const GradientRequest& request) {
  gradient::Wanted wanted;
  for (const Parameter& parameter : kernel.parameters) {
    const std::string name = gradient_name(parameter.name);
    const bool is_taken = std::ranges::count(kernel.parameters, name, &Parameter::name) > 0 ||
                          std::ranges::count(kernel.sizes, name) > 0;
    if (wanted.emplace_back(request.of(parameter)) == Gradient::None || !is_taken) continue;
    throw CompileError("gradient-name-taken", kernel.span,
                       fmt::format("the gradient of `{}` is called `{}`, which `{}` has already",
                                   parameter.name, name, kernel.name))
        .note(fmt::format("give its `{}` another name", name));
  }
  return wanted;
}

void publish(Adjoint& adjoint, const ir::Kernel& kernel, const AdjointSettings& settings) {
  if (settings.fixes_sums) gradient::fix_order(adjoint.kernel);
  gradient::require_separate_gradients(adjoint.kernel);
  // A derived gradient that is set is set everywhere. A written one must prove that.
  for (ir::Buffer& buffer : adjoint.kernel.buffers) buffer.is_filled = !kernel.adjoint;
  for (int i = 0; i < std::ssize(kernel.parameters); ++i) {
    adjoint.reads_outputs |=
        kernel.parameters[i].permission == Permission::Out && reads_parameter(adjoint.kernel, i);
  }
}

}  // namespace

Adjoint derive_adjoint(const ir::Kernel& kernel, const GradientRequest& request) {
  const auto derive =
      request.settings.through_pair ? gradient::derive_through_pair : gradient::derive;
  Adjoint adjoint{derive(kernel, wanted_by(kernel, request), request.settings)};
  publish(adjoint, kernel, request.settings);
  return adjoint;
}

TrainingPair derive_training_pair(const ir::Kernel& kernel, const GradientRequest& request,
                                  IfNothingIsSaved otherwise) {
  TrainingPair pair =
      gradient::derive_pair(kernel, wanted_by(kernel, request), request.settings, otherwise);
  publish(pair.backward, kernel, request.settings);
  return pair;
}

}  // namespace tile
