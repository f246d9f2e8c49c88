#include "python/native/derivations.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

#include "compiler/gradient/forward.h"
#include "compiler/gradient/gradient.h"
#include "compiler/gradient/tangent/tangent.h"
#include "python/native/determinism.h"
#include "runtime/support/user_error.h"

namespace tile::python {
namespace {

using enum Derivation::Kind;
using enum Permission;

constexpr std::array<std::string_view, 4> kNames{"grad", "tangent", "forward", "backward"};

bool has(const std::vector<std::string>& names, const std::string& name) {
  return std::ranges::count(names, name) > 0;
}

// It changes the earlier parameters as the step does.
std::vector<DeclaredParameter> parameters_added(std::vector<DeclaredParameter>& parameters,
                                                const Derivation& step, size_t order) {
  const auto saved = [](Permission permission) {
    return DeclaredParameter{"saved values", true, permission, {false, false}};
  };
  if (step.kind == Forward) return {saved(Out)};
  std::string suffix = step.kind == Tangent ? ".tangent" : ".grad";
  if (step.kind == Tangent && order > 1) suffix += std::to_string(order);
  std::vector<DeclaredParameter> added;
  for (DeclaredParameter& parameter : parameters) {
    Permission own = parameter.permission;
    if (step.kind != Tangent) {
      parameter.permission = Read;
      own = own == Read ? Out : own == Out && !has(step.kept, parameter.name) ? Read : Mut;
    }
    if (has(step.tensors, parameter.name))
      added.push_back(
          {parameter.name + suffix, true, own, parameter.compile_time_axes, parameter.leading});
  }
  if (step.kind == Backward) added.push_back(saved(Read));
  return added;
}

ir::Kernel adjoint_of(ir::Kernel primal, const Derivation& step,
                      std::span<const DeclaredParameter> declared) {
  GradientRequest request{.others = Gradient::None};
  for (size_t i = 0; i < primal.parameters.size(); ++i) {
    Parameter& parameter = primal.parameters[i];
    const bool is_seeded =
        step.kind == Forward && parameter.permission != Read && is_float(parameter.type);
    if (is_seeded || has(step.tensors, declared[i].name))
      request.named[parameter.name] = Gradient::Set;
    if (request.named.contains(parameter.name) && !is_float(parameter.type)) {
      throw UserError(fmt::format("parameter `{}`: it is of {}, so it has no gradient",
                                  parameter.name, name_of(parameter.type)));
    }
    if (has(step.kept, declared[i].name)) parameter.permission = Mut;
  }
  request.settings.fixes_sums = step.fixes_sums;
  if (step.kind == Adjoint) return derive_adjoint(primal, request).kernel;
  TrainingPair pair = derive_training_pair(primal, request, IfNothingIsSaved::LaunchNothing);
  if (step.kind == Backward) return std::move(pair.backward.kernel);
  for (size_t i = 0; i < primal.parameters.size(); ++i)
    pair.forward.parameters[i].permission = declared[i].permission;
  return std::move(pair.forward);
}

ir::Kernel tangent_of(const ir::Kernel& primal, const Derivation& step, size_t order,
                      std::span<const DeclaredParameter> declared) {
  TangentRequest request;
  request.prefix.insert(0, order - 1, 't');
  for (size_t i = 0; i < primal.parameters.size(); ++i) {
    const Parameter& parameter = primal.parameters[i];
    if (has(parameter.permission == Read ? step.tensors : step.kept, declared[i].name))
      request.inputs.insert(parameter.name);
  }
  return derive_tangent(primal, request);
}

}  // namespace

Derivation::Kind derivation_named(std::string_view name) {
  const auto* found = std::ranges::find(kNames, name);
  if (found == kNames.end()) throw InternalError(fmt::format("`{}` is no derivation", name));
  return static_cast<Derivation::Kind>(found - kNames.begin());
}

std::vector<DeclaredParameter> derived_parameters(std::vector<DeclaredParameter> parameters,
                                                  std::span<const Derivation> steps) {
  for (size_t i = 0; i < steps.size(); ++i) {
    const std::vector<DeclaredParameter> added = parameters_added(parameters, steps[i], i + 1);
    parameters.insert(parameters.end(), added.begin(), added.end());
  }
  return parameters;
}

ir::Kernel check_derived(Compilation& compilation, const std::string& kernel, Bindings bindings,
                         std::span<const Derivation> steps,
                         std::span<const DeclaredParameter> declared) {
  bindings.differentiated = true;
  ir::Kernel result = compilation.check(kernel, bindings);
  return compilation.run_stage([&](Diagnostics&) {
    if (steps.front().kind == Tangent) refuse_tickets(compilation.program(), result);
    for (size_t i = 0; i < steps.size(); ++i) {
      result = steps[i].kind != Tangent ? adjoint_of(std::move(result), steps[i], declared)
                                        : tangent_of(result, steps[i], i + 1, declared);
    }
    return steps.back().kind == Tangent ? gradient::silent_forward(result) : std::move(result);
  });
}

}  // namespace tile::python
