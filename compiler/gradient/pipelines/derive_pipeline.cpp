// The steps of a pipeline's derivation, and what it refuses once they are done.
#include <fmt/format.h>

#include <algorithm>

#include "compiler/gradient/pipelines/cut_in_halves.h"
#include "compiler/gradient/pipelines/in_place.h"
#include "compiler/gradient/pipelines/out_tensors.h"
#include "compiler/gradient/pipelines/pipeline_derivation.h"
#include "compiler/gradient/refusal.h"
#include "compiler/gradient/replay/carried_strides.h"
#include "compiler/gradient/rules/masking.h"
#include "compiler/gradient/rules/wide_rules.h"
#include "runtime/abi/saved_buffer.h"

namespace tile::gradient {
namespace {

// Or one of the small kernels that serve an adjoint.
bool is_adjoint(const Kernel& kernel) {
  return kernel.name.ends_with(adjoint_name("")) || kernel.name.ends_with(kBackwardSuffix);
}

}  // namespace

PreparedPipeline::PreparedPipeline(const Kernel& pipeline) : primal(clone(pipeline)) {
  expose_reads_of_outputs(primal);
  normalize(primal);
  carry_factors_of_strides(primal);
  widen_rules(primal);
  mask_rules(primal);
  merge_launches_in_place(primal);
  iterations = count_iterations(primal);
  for (int i = 0; i < std::ssize(primal.parameters); ++i) {
    if (primal.parameters[i].permission == Permission::Out)
      early_reads[i] = early_read(primal, buffer_of_parameter(primal, i));
  }
}

Kernel PipelineDerivation::derive() && {
  run_and_reverse();
  finish();
  return std::move(adjoint_);
}

std::optional<Halves> PipelineDerivation::halve(Halves::Purpose purpose) && {
  if (!LaunchTapes::can_count_iterations(primal, uses_.nesting())) return std::nullopt;
  tapes_.emplace(uses_.nesting(), adjoint_);
  trains_ = purpose == Halves::Purpose::Training;
  const Op& last_forward = run_and_reverse();
  TwoRuns runs{clone(adjoint_), 1, {}, {}, stand_ins_};
  for (auto op = adjoint_.body.ops.begin(); &*op != &last_forward; ++op) ++runs.forward_ops;
  for (int buffer = 0; buffer < std::ssize(adjoint_.buffers); ++buffer) {
    if (tapes_->holds(buffer)) runs.tapes.insert(buffer);
  }
  for (const auto& [parameter, buffer] : given_) runs.gradients.insert(buffer);
  for (const auto& [buffer, sum] : sums_) runs.gradients.insert(sum.buffer);
  for (const auto& [value, sum] : scalar_gradients_) runs.gradients.insert(sum.buffer);
  finish();
  return cut_in_halves(primal, runs, purpose);
}

const Op& PipelineDerivation::run_and_reverse() {
  given_ = declare_adjoint(adjoint_, wanted_);
  for (int i = 0; i < std::ssize(wanted_); ++i) declare_parameter(i);
  walk(primal.body, [&](const Op& op) {
    // A loop's result holds the gradient between two iterations.
    for (size_t i = 1; is_loop(op) && i <= op.results.size(); ++i) {
      if (needed_.contains(*(op.regions[0].arguments.end() - i)))
        needed_.emplace(*(op.results.end() - i));
    }
    for (const Value* result : op.results) declare_gradient(result);
    for (const Region& region : op.regions)
      std::ranges::for_each(region.arguments, [&](Value* v) { declare_gradient(v); });
  });
  run(primal.body, true);
  const Op& last_forward = *host_.boolean(true)->definition;
  reversing_ = true;
  reverse(primal.body);
  for (const auto& afterwards : afterwards_) afterwards();
  return last_forward;
}

void PipelineDerivation::finish() {
  keep_tickets(adjoint_, drawn_);
  host_.prune();
  refuse_new_draws();
  refuse_early_reads();
}

LaunchOperand PipelineDerivation::view_in(const LaunchOperand& view, int buffer, bool keeps_type) {
  const auto translate = [&](const Value* value) {
    return restrider_.translate(host_, now_, value, {view.buffer, buffer});
  };
  LaunchOperand other{buffer, translate(view.offset), now(view.extents)};
  for (const Value* stride : view.strides)
    other.strides.push_back(keeps_type
                                ? translate(stride)
                                : restrider_.stride(host_, now_, stride, {view.buffer, buffer}));
  return other;
}

LaunchOperand PipelineDerivation::current(const LaunchOperand& view) {
  return view.buffer < 0 ? LaunchOperand{-1, now_.at(view.offset)}
                         : view_in(view, tensors_.at(view.buffer).buffer);
}

void PipelineDerivation::refuse_new_draws() const {
  for (const auto& callee : adjoint_.launched) {
    const Op* atomic = is_adjoint(*callee) ? nullptr : unrepeatable_op(*callee, Library::Trusted);
    if (atomic == nullptr) continue;
    throw refusal(
        atomic->span,
        "it depends on what this launch writes, which an atomic makes differ from run to run",
        "write that to an `out` tensor of the pipeline that nothing else writes, so that the "
        "adjoint is given it");
  }
}

bool PipelineDerivation::only_supplies(const Op& launch, int buffer) const {
  const auto repeats = [&](const auto& callee) { return callee->name == callee_of(launch).name; };
  return drawn_.contains(buffer) && uses_.writes(buffer)[0].launch == &launch &&
         !reversals_.at(&launch).adjoint && std::ranges::none_of(adjoint_.launched, repeats);
}

void PipelineDerivation::refuse_early_reads() const {
  for (const auto& [parameter, launch] : early_reads) {
    if (launch == nullptr || !reads_parameter(adjoint_, parameter) ||
        only_supplies(*launch, buffer_of_parameter(primal, parameter)))
      continue;
    const std::string& name = primal.parameters[parameter].name;
    throw refusal(
        launch->span,
        fmt::format("this may read what `{}` held before the pipeline, which is overwritten", name),
        fmt::format("declare `{}` `mut`, or work in a scratch tensor", name));
  }
}

LaunchOperand PipelineDerivation::whole(int buffer) const {
  return host_.whole(tensors_.at(buffer).buffer, now(extents_of(primal, buffer)));
}

Kernel derive_pipeline(const Kernel& primal, const Wanted& wanted,
                       const AdjointSettings& settings) {
  return PipelineDerivation(primal, wanted, settings).derive();
}

std::optional<Halves> halve_pipeline(const Kernel& primal, const Wanted& wanted,
                                     const AdjointSettings& settings, Halves::Purpose purpose) {
  // Tickets are taken from the `out` tensors, after the forward launch.
  if (unrepeatable_op(primal) != nullptr ||
      (purpose == Halves::Purpose::Alone && !contains(primal.body, OpKind::For)))
    return std::nullopt;
  return PipelineDerivation(primal, wanted, settings).halve(purpose);
}

}  // namespace tile::gradient
