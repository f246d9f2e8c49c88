// The forward run in a pipeline's adjoint, which saves what the reversal needs.

#include "compiler/gradient/forward.h"
#include "compiler/gradient/pipelines/pipeline_derivation.h"

namespace tile::gradient {

void PipelineDerivation::run(const Region& region, bool launches) {
  for (const Op& op : region.ops) {
    host_.set_span(op.span);
    if (op.kind == OpKind::Detach) {
      bind(op.results, now(op.operands));
    } else if (!op.regions.empty() || !has_effects(op)) {
      if (launches && is_loop(op)) entries_[&op] = save_state(op);
      copy(op, launches);
    } else if (launches || (op.kind == OpKind::Allocate && is_on_tape(op))) {
      act(op);
    }
  }
}

void PipelineDerivation::copy(const Op& op, bool launches) {
  std::vector<Region> regions(op.regions.size());
  for (size_t i = 0; i < regions.size(); ++i) {
    host_.fill(regions[i], types_of(op.regions[i].arguments), [&](const Values& arguments) {
      bind(op.regions[i].arguments, arguments);
      run(op.regions[i], launches);
      return now(op.regions[i].yields);
    });
  }
  Op& again = host_.add(op.kind, now(op.operands), types_of(op.results), op.attribute);
  again.regions = std::move(regions);
  bind(op.results, again.results);
  int* buffer = op.kind == OpKind::Stride    ? std::get<Axes>(again.attribute).data()
                : op.kind == OpKind::Address ? &std::get<int>(again.attribute)
                                             : nullptr;
  if (buffer != nullptr) *buffer = tensors_.at(*buffer).buffer;
}

void PipelineDerivation::act(const Op& op) {
  if (op.kind == OpKind::Allocate) {
    tensors_[buffer_of(op)] =
        host_.scratch(primal.buffers[buffer_of(op)].element, now(op.operands));
  } else if (op.kind == OpKind::Clear) {
    host_.add(op.kind, {}, {}, tensors_.at(buffer_of(op)).buffer);
  } else if (op.kind == OpKind::Launch) {
    launch_forward(op);
  } else if (op.kind == OpKind::Require && !reversing_) {
    copy(op, false);
    for (const auto& [buffer, sum] : sums_)
      restrider_.require(host_, now_, op, {buffer, sum.buffer});
  }
}

std::vector<int> PipelineDerivation::state_of(const Op& loop) const {
  return tapes_ ? std::vector<int>() : uses_.state_of(loop);
}

PipelineUses::Use PipelineDerivation::use_of(const Op& launch, int index) const {
  const Parameter& parameter = callee_of(launch).parameters[index];
  return {&launch, index, arguments_of(primal, launch)[index], parameter.permission,
          parameter.type};
}

Values PipelineDerivation::sizes_of(const Op& launch) const {
  return now(std::span(launch.operands).last(callee_of(launch).sizes.size()));
}

Values PipelineDerivation::extents_of_values(const Op& launch) {
  const Kernel& forward = *reversals_.at(&launch).forward;
  std::vector<LaunchOperand> views;
  for (const LaunchOperand& argument : arguments_of(primal, launch))
    views.push_back(current(argument));
  return host_.extents_asked_by(forward, static_cast<int>(views.size()), views, sizes_of(launch));
}

void PipelineDerivation::launch_forward(const Op& op) {
  const Kernel& callee = callee_of(op);
  const std::vector<LaunchOperand> arguments = arguments_of(primal, op);
  if (!reversals_.contains(&op)) reversals_[&op] = plan(op, arguments);
  Reversal& reversal = reversals_.at(&op);
  std::vector<LaunchOperand> views;
  for (const LaunchOperand& argument : arguments) views.push_back(current(argument));
  const auto save = [&](bool outputs) {
    for (int i = 0; reversal.adjoint && i < std::ssize(views); ++i) {
      const Parameter& parameter = callee.parameters[i];
      if (!reads_parameter(*reversal.adjoint, i) ||
          outputs != (parameter.permission == Permission::Out))
        continue;
      if (tapes_ ? !uses_.is_overwritten(use_of(op, i))
                 : !uses_.is_written_from(op, arguments[i].buffer, !outputs))
        continue;
      const LaunchOperand copy = is_on_tape(op) ? tapes_->slot(host_, now_, use_of(op, i))
                                                : host_.scratch(parameter.type, views[i].extents);
      host_.copy(views[i], copy, parameter.type);
      reversal.saved[i] = copy.buffer;
    }
  };
  save(false);
  std::shared_ptr<const Kernel>& forward = forwards_[&callee];
  if (!forward) {
    Kernel own = trains_ ? clone(callee) : silent_forward(callee);
    strip_all_rules(own);
    offer_auto_sizes(own);
    forward = std::make_shared<const Kernel>(std::move(own));
  }
  std::vector<LaunchOperand> all = views;
  if (reversal.forward) {
    all.push_back(host_.scratch(ScalarType::U8, extents_of_values(op)));
    reversal.values = all.back().buffer;
  }
  host_.launch(reversal.forward ? reversal.forward : forward, all, sizes_of(op));
  save(true);
}

std::vector<int> PipelineDerivation::save_state(const Op& loop) {
  std::vector<int> copies;
  for (const int buffer : state_of(loop)) {
    const LaunchOperand copy = host_.scratch(primal.buffers[buffer].element, whole(buffer).extents);
    host_.copy(whole(buffer), copy);
    copies.push_back(copy.buffer);
  }
  return copies;
}

}  // namespace tile::gradient
