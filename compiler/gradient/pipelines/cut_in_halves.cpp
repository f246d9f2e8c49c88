#include "compiler/gradient/pipelines/cut_in_halves.h"

#include <fmt/format.h>

#include <algorithm>

#include "compiler/analysis/host_values.h"
#include "compiler/analysis/uniformity.h"
#include "compiler/transform/dead_code.h"

namespace tile::gradient {
namespace {

// The buffers that the op names.
std::vector<int*> buffers_in(Op& op) {
  std::vector<int*> buffers;
  if (op.kind == OpKind::Launch) {
    for (int& buffer : std::get<Callee>(op.attribute).buffers) buffers.push_back(&buffer);
  } else if (op.kind == OpKind::Stride) {
    buffers.push_back(std::get<Axes>(op.attribute).data());
  } else if (op.kind == OpKind::Address || op.kind == OpKind::Clear ||
             op.kind == OpKind::Allocate || op.kind == OpKind::Extents) {
    buffers.push_back(&std::get<int>(op.attribute));
  }
  return buffers;
}

bool names_any(const Op& op, const std::set<int>& buffers) {
  return std::ranges::any_of(buffers_in(const_cast<Op&>(op)),
                             [&](const int* buffer) { return buffers.contains(*buffer); });
}

Position end_of_forward_run(Kernel& pipeline, const TwoRuns& runs) {
  return std::next(pipeline.body.ops.begin(), static_cast<ptrdiff_t>(runs.forward_ops));
}

void make_parameter(Kernel& pipeline, int buffer, Permission permission) {
  PipelineBuilder out(pipeline);
  ValueMap copies;
  Values extents;
  for (const Value* extent : Values(extents_of(pipeline, buffer)))
    extents.push_back(copy_for_host(out, extent, copies));
  rewrite(pipeline.body, [&](Region& region, Position op) {
    if (op->kind != OpKind::Clear || buffer_of(*op) != buffer) return;
    PipelineBuilder before(pipeline, region, op);
    before.clear(before.whole(buffer, extents_of(pipeline, buffer)));
    region.ops.erase(op);
  });
  remove_ops(pipeline.body,
             [&](const Op& op) { return op.kind == OpKind::Allocate && buffer_of(op) == buffer; });
  Buffer& own = pipeline.buffers[buffer];
  own.is_scratch = false;
  own.parameter = static_cast<int>(pipeline.parameters.size());
  pipeline.parameters.push_back(
      {own.name, own.element, true, permission, std::vector(extents.size(), Dimension{"?"})});
  out.add(OpKind::Extents, extents, {}, buffer);
}

// Gives the scratch tensors that the forward run writes.
std::set<int> remove_forward_run(Kernel& pipeline, const TwoRuns& runs) {
  Region run;
  run.ops.splice(run.ops.end(), pipeline.body.ops, pipeline.body.ops.begin(),
                 end_of_forward_run(pipeline, runs));
  std::set<int> written;
  remove_ops(run, [&](const Op& op) {
    if (names_any(op, runs.gradients)) return false;
    if (op.kind == OpKind::Allocate) written.insert(buffer_of(op));
    return op.kind == OpKind::Launch || op.kind == OpKind::Clear;
  });
  pipeline.body.ops.splice(pipeline.body.ops.begin(), run.ops);
  PipelineBuilder(pipeline).prune();
  return written;
}

void remove_reversal(Kernel& pipeline, const TwoRuns& runs, size_t parameters) {
  pipeline.body.ops.erase(end_of_forward_run(pipeline, runs), pipeline.body.ops.end());
  std::set<const Value*> of_gradients;
  keep_only(pipeline, [&](const Op& op) {
    const bool is_gradients =
        names_any(op, runs.gradients) ||
        std::ranges::any_of(op.operands, [&](const Value* v) { return of_gradients.contains(v); });
    if (is_gradients) of_gradients.insert(op.results.begin(), op.results.end());
    return !is_gradients && op.regions.empty() && has_effects(op);
  });
  pipeline.parameters.resize(parameters);
  for (const int buffer : runs.gradients) {
    pipeline.buffers[buffer].parameter = -1;
    pipeline.buffers[buffer].is_scratch = true;
  }
}

// A stand-in that is saved is copied to its parameter. Any other gives way to it.
void write_results(Kernel& forward, const Kernel& primal, const TwoRuns& runs,
                   const std::set<int>& saved) {
  PipelineBuilder host(forward);
  for (const auto& [buffer, stand_in] : runs.stand_ins) {
    const int parameter = primal.buffers[buffer].parameter;
    forward.parameters[parameter].permission = primal.parameters[parameter].permission;
    const LaunchOperand own = host.parameter(parameter);
    if (saved.contains(stand_in)) {
      host.copy(host.whole(stand_in, own.extents), own);
      continue;
    }
    const std::vector<int> first_copy{stand_in, buffer};
    remove_ops(forward.body, [&, stand_in = stand_in](const Op& op) {
      return (op.kind == OpKind::Allocate && buffer_of(op) == stand_in) ||
             (op.kind == OpKind::Launch && op.get<Callee>().buffers == first_copy);
    });
    walk(forward.body, [&, buffer = buffer, stand_in = stand_in](Op& op) {
      for (int* named : buffers_in(op)) *named = *named == stand_in ? buffer : *named;
    });
  }
}

}  // namespace

std::optional<Halves> cut_in_halves(const Kernel& primal, const TwoRuns& runs,
                                    Halves::Purpose purpose) {
  Halves halves{clone(runs.adjoint), clone(runs.adjoint), runs.adjoint.parameters.size()};
  const std::set<int> written = remove_forward_run(halves.backward, runs);
  std::set<int> saved;
  walk(halves.backward.body, [&](const Op& op) {
    for (int i = 0; op.kind == OpKind::Launch && i < std::ssize(op.get<Callee>().buffers); ++i) {
      const int buffer = op.get<Callee>().buffers[i];
      if (written.contains(buffer) && reads_parameter(callee_of(halves.backward, op), i))
        saved.insert(buffer);
    }
  });
  if (saved.empty() && purpose == Halves::Purpose::Training) return std::nullopt;
  remove_reversal(halves.forward, runs, primal.parameters.size());
  if (purpose == Halves::Purpose::Training) write_results(halves.forward, primal, runs, saved);

  for (const int buffer : saved) {
    if (!std::ranges::all_of(extents_of(runs.adjoint, buffer), host_can_compute))
      return std::nullopt;
    make_parameter(halves.forward, buffer, Permission::Out);
    make_parameter(halves.backward, buffer, Permission::Read);
    const Buffer& own = runs.adjoint.buffers[buffer];
    const bool is_tape = runs.tapes.contains(buffer);
    halves.saved.push_back({is_tape ? "an argument of this launch, for each iteration"
                                    : fmt::format("a tensor of {}", name_of(own.element)),
                            own.span, is_tape});
  }
  if (purpose == Halves::Purpose::Training) {
    halves.forward.name = primal.name;
    remove_dead_code(halves.forward);
    analyze_uniformity(halves.forward);
  } else {
    PipelineBuilder(halves.forward).prune();
  }
  PipelineBuilder(halves.backward).prune();
  return halves;
}

}  // namespace tile::gradient
