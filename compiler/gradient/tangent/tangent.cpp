#include "compiler/gradient/tangent/tangent.h"

#include <fmt/format.h>

#include <algorithm>

#include "compiler/analysis/uniformity.h"
#include "compiler/diagnostics/diagnostic.h"
#include "compiler/gradient/forward.h"
#include "compiler/gradient/tangent/forward_sweep.h"
#include "compiler/transform/dead_code.h"

namespace tile {
namespace {

using namespace gradient;
using enum ScalarOp;

Role role_of(const Parameter& parameter, const TangentRequest& request) {
  if (!is_float(parameter.type)) return Role::None;
  if (request.inputs.contains(parameter.name)) return Role::Given;
  return parameter.permission == Permission::Read ? Role::None : Role::Zero;
}

void expect_free(const Kernel& kernel, const Parameter& parameter, const std::string& name) {
  if (std::ranges::count(kernel.parameters, name, &Parameter::name) == 0 &&
      std::ranges::count(kernel.sizes, name) == 0)
    return;
  throw CompileError("tangent-name-taken", kernel.span,
                     fmt::format("the tangent of `{}` is called `{}`, which `{}` has already",
                                 parameter.name, name, kernel.name))
      .note(fmt::format("give its `{}` another name", name));
}

Kernel without_rules(const Kernel& original) {
  Kernel kernel = clone(original);
  strip_rules(kernel.body);
  kernel.adjoint.reset();
  remove_dead_code(kernel, true);
  for (auto& callee : kernel.launched)
    callee = std::make_shared<const Kernel>(without_rules(*callee));
  analyze_uniformity(kernel);
  return kernel;
}

// A kernel may read through one parameter what it wrote through another. Its tangent is then right
// only if their tangents are one tensor too.
class SharingRules {
 public:
  explicit SharingRules(Kernel& tangent) : kernel_(tangent), out_(tangent, tangent.body) {
    for (int buffer = 0; buffer < std::ssize(kernel_.buffers); ++buffer) {
      if (kernel_.buffers[buffer].parameter >= 0 && is_float(kernel_.buffers[buffer].element))
        tensors_[kernel_.buffers[buffer].name] = buffer;
    }
    out_.set_span(kernel_.span);
  }

  void add() {
    for (const auto& [name, buffer] : tensors_) {
      if (declared(buffer).permission == Permission::Read) continue;
      Value* fits = out_.boolean(true);
      for (const auto& [other_name, other] : tensors_) {
        if (other == buffer || declared(other).type != declared(buffer).type ||
            declared(other).shape.size() != declared(buffer).shape.size())
          continue;
        Value* apart = out_(Not, {are_one(buffer, other)});
        fits = out_(And, {fits, out_(Or, {apart, may_be_one(name, other_name)})});
      }
      for (Value* extent : extents_of(kernel_, buffer))
        fits = out_(Or, {fits, out_(Eq, {extent, out_.number_like(extent, 0)})});
      out_.add(OpKind::Require, {fits}, {},
               fmt::format("`{}` is written, so it can be another argument only where two tensors "
                           "are one and their tangents are too",
                           name));
    }
  }

 private:
  const Parameter& declared(int buffer) const {
    return kernel_.parameters[kernel_.buffers[buffer].parameter];
  }

  Value* are_one(int a, int b) const {
    return out_(Eq, {out_.value(OpKind::Address, {}, {ScalarType::I64}, a),
                     out_.value(OpKind::Address, {}, {ScalarType::I64}, b)});
  }

  Value* may_be_one(const std::string& a, const std::string& b) const {
    for (const auto& [name, buffer] : tensors_) {
      for (const auto& [other_name, other] : tensors_) {
        if ((name == tangent_parameter(a) && other_name == tangent_parameter(b)) ||
            (a == tangent_parameter(name) && b == tangent_parameter(other_name)))
          return are_one(buffer, other);
      }
    }
    return out_.boolean(false);
  }

  Kernel& kernel_;
  Builder out_;
  std::map<std::string, int> tensors_;  // The buffers of floats, by name.
};

}  // namespace

Kernel derive_tangent(const Kernel& kernel, const TangentRequest& request) {
  Roles roles;
  for (const Parameter& parameter : kernel.parameters) {
    if (has_tangent(roles.emplace_back(role_of(parameter, request))))
      expect_free(kernel, parameter, request.prefix + parameter.name);
  }
  return ForwardSweep(kernel, roles, request.prefix).derive();
}

Kernel finish_tangent(const Kernel& tangent) {
  Kernel kernel = without_rules(tangent);
  SharingRules(kernel).add();
  analyze_uniformity(kernel);
  return kernel;
}

}  // namespace tile
