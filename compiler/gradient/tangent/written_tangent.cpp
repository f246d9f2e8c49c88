#include "compiler/gradient/tangent/written_tangent.h"

#include <fmt/format.h>

#include "compiler/analysis/uniformity.h"
#include "compiler/gradient/pipelines/in_place.h"
#include "compiler/gradient/pipelines/pipeline_uses.h"
#include "compiler/gradient/point_kernel.h"
#include "compiler/gradient/tangent/linearity.h"
#include "compiler/gradient/tangent/refusal.h"
#include "compiler/gradient/tangent/transposed.h"
#include "compiler/transform/dead_code.h"

namespace tile::gradient {
namespace {

// A copy that prints and asserts nothing, in which the user's kernels count by their bodies.
Kernel as_written(const Kernel& original) {
  Kernel kernel = clone(original);
  if (is_vouched_for(kernel)) return kernel;
  kernel.adjoint.reset();
  remove_ops(kernel.body,
             [](const Op& op) { return op.kind == OpKind::Print || op.kind == OpKind::Assert; });
  remove_dead_code(kernel);
  for (auto& callee : kernel.launched) callee = std::make_shared<const Kernel>(as_written(*callee));
  return kernel;
}

class Transposer {
 public:
  Transposer(const Kernel& primal, const Roles& roles)
      : primal_(primal), roles_(roles), written_(*primal.adjoint) {
    int position = static_cast<int>(roles.size());
    for (int i = 0; i < std::ssize(roles); ++i) {
      if (is_float(primal.parameters[i].type)) gradients_[i] = position++;
    }
  }

  Kernel derive(const std::string& prefix) && {
    const std::map<int, LaunchOperand> tangents = declare_tangents(host_, roles_, prefix);
    require_separate_tensors(host_, primal_);
    std::vector<LaunchOperand> own;
    for (int i = 0; i < std::ssize(roles_); ++i) own.push_back(host_.parameter(i));
    const std::vector<LaunchOperand> before = copies_of_changing(own);
    launch_with_sizes(host_, clone(primal_), own);

    std::vector<LaunchOperand> arguments = with_side_results(before);
    std::map<int, LaunchOperand> moves;
    for (const auto& [i, position] : gradients_) {
      if (is_written(i)) arguments.push_back(moves[i] = scratch_like(i));
      if (has_direction(i)) arguments.push_back(as_tensor(tangents.at(i)));
    }
    const auto transpose = transposed_adjoint();
    host_.launch(transpose, arguments, host_.sizes_for(*transpose));

    // Where an `out` tensor is not written, its tangent stays.
    std::map<int, LaunchOperand> kept;
    for (const auto& [i, tangent] : tangents) {
      if (is_output(i) && roles_[i] == Role::Given) kept[i] = tangent;
    }
    clear_where_written(host_, primal_, before, kept);
    for (const auto& [i, tangent] : tangents) {
      if (is_written(i))
        kept.contains(i) ? host_.add_to(moves.at(i), tangent) : host_.copy(moves.at(i), tangent);
    }
    host_.prune();
    return std::move(pipeline_);
  }

 private:
  bool is_written(int i) const { return primal_.parameters[i].permission != Permission::Read; }
  bool is_output(int i) const { return primal_.parameters[i].permission == Permission::Out; }
  bool has_direction(int i) const { return roles_[i] == Role::Given && !is_output(i); }

  LaunchOperand scratch_like(int i) {
    return host_.scratch(primal_.parameters[i].type, host_.parameter(i).extents);
  }
  LaunchOperand copy_of(int i, const LaunchOperand& tensor) {
    const LaunchOperand copy = scratch_like(i);
    host_.copy(tensor, copy);
    return copy;
  }

  // The adjoint takes an input as it was, but the launch may be in place.
  std::vector<LaunchOperand> copies_of_changing(std::vector<LaunchOperand> arguments) {
    for (int i = 0; i < std::ssize(roles_); ++i) {
      bool changes = is_written(i);
      for (int j = 0; j < std::ssize(roles_); ++j)
        changes |= may_be_one(primal_, i, j) && works_in_place(primal_, i, j);
      if (changes && !is_output(i)) arguments[i] = copy_of(i, arguments[i]);
    }
    return arguments;
  }

  // An adjoint may read an output whose gradient it ignores, as attention's does the sums of its
  // rows. So it does not tell how that moves, and a launch of the body must.
  std::vector<LaunchOperand> with_side_results(std::vector<LaunchOperand> arguments) {
    std::set<int> sides;
    for (const auto& [i, position] : gradients_) {
      if (is_output(i) && reads_parameter(written_, i) && !reads_parameter(written_, position))
        sides.insert(i);
    }
    if (sides.empty()) return arguments;
    if (const Op* atomic = unrepeatable_op(primal_, Library::Trusted)) {
      throw no_tangent(atomic->span,
                       "it takes a second launch, in which this atomic may give other values",
                       "let the adjoint use the gradient of each `out` tensor that it reads");
    }
    std::vector<LaunchOperand> again = arguments;
    for (int i = 0; i < std::ssize(roles_); ++i) {
      if (is_written(i)) again[i] = is_output(i) ? scratch_like(i) : copy_of(i, arguments[i]);
      if (sides.contains(i)) arguments[i] = again[i];
    }
    launch_with_sizes(host_, as_written(primal_), again);
    return arguments;
  }

  // A scalar's gradient is a tensor of rank 0.
  LaunchOperand as_tensor(const LaunchOperand& argument) {
    if (argument.buffer >= 0) return argument;
    const ScalarType type = argument.offset->type.element;
    const LaunchOperand tensor = host_.scratch(type, {});
    host_.launch(point_kernel(host_, "hold.scalar", 0,
                              {{"to", type, true, Permission::Out}, {"value", type}},
                              [](Builder&, const Values& values) { return values[0]; }),
                 {tensor, argument});
    return tensor;
  }

  // Of the adjoint as a function from the written tensors' gradients to the inputs'.
  std::shared_ptr<const Kernel> transposed_adjoint() const {
    if (!written_.adjoint) {
      throw no_tangent(written_.span, fmt::format("`{}` cannot be differentiated", written_.name),
                       "`tilec --grad -k` with its name says why");
    }
    Kernel linear = empty_pipeline(primal_);
    linear.name += ".linear";
    for (Parameter& parameter : linear.parameters) parameter.permission = Permission::Read;
    PipelineBuilder host(linear);
    const auto declare = [&](int i, std::string_view suffix, Permission permission) {
      const Parameter& model = primal_.parameters[i];
      declare_like(linear, i, model.name + std::string(suffix), model.type, permission);
      return static_cast<int>(linear.parameters.size()) - 1;
    };
    std::vector<LaunchOperand> arguments;
    for (int i = 0; i < std::ssize(roles_); ++i) arguments.push_back(host.parameter(i));
    std::set<int> seeds;
    std::set<int> all_gradients;
    std::map<int, int> results;  // By the written adjoint's parameter.
    for (const auto& [i, position] : gradients_) {
      const int seed =
          is_written(i) ? *seeds.insert(declare(i, ".seed", Permission::Read)).first : -1;
      if (has_direction(i)) results[position] = declare(i, ".gradient", Permission::Out);
      all_gradients.insert(position);
      const bool is_added_to =
          !is_written(i) && written_.parameters[position].permission == Permission::Mut;
      arguments.push_back(is_output(i) ? host.parameter(seed)
                                       : host.scratch(primal_.parameters[i].type,
                                                      arguments[i].extents, is_added_to));
      if (is_written(i) && !is_output(i)) host.copy(host.parameter(seed), arguments.back());
    }
    Kernel body = as_written(*written_.adjoint);
    expect_linear(body, all_gradients);
    launch_with_sizes(host, std::move(body), arguments);
    for (const auto& [position, result] : results)
      host.copy(arguments[position], host.parameter(result));
    analyze_uniformity(linear);
    return transposed(std::move(linear), seeds);
  }

  const Kernel& primal_;
  const Roles& roles_;
  const Kernel& written_;
  std::map<int, int> gradients_;  // The written adjoint's parameter for each float's gradient.
  Kernel pipeline_ = empty_pipeline(primal_);
  PipelineBuilder host_{pipeline_};
};

}  // namespace

Kernel tangent_by_written_adjoint(const Kernel& primal, const Roles& roles,
                                  const std::string& prefix) {
  return Transposer(primal, roles).derive(prefix);
}

}  // namespace tile::gradient
