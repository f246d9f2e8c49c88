#include "compiler/gradient/pipelines/out_tensors.h"

#include <algorithm>

#include "compiler/analysis/footprints.h"
#include "compiler/analysis/uniformity.h"
#include "compiler/gradient/pipelines/pipeline_uses.h"
#include "compiler/transform/combine_atomics.h"
#include "compiler/transform/normalize.h"

namespace tile::gradient {
namespace {

using Use = PipelineUses::Use;

// Gives the launch a copy of its kernel, which may be changed.
Kernel& own_callee(Kernel& pipeline, const Op& launch) {
  const auto callee = std::make_shared<Kernel>(clone(callee_of(pipeline, launch)));
  if (callee->is_pipeline) normalize(*callee);
  walk(pipeline.body, [&](Op& op) {
    if (&op == &launch)
      std::get<Callee>(op.attribute).kernel = static_cast<int>(pipeline.launched.size());
  });
  pipeline.launched.push_back(callee);
  return *callee;
}

bool require_stores_to_cover(Kernel& kernel, int buffer) {
  Kernel plain = clone(kernel);
  normalize(plain);
  const Accesses stores = accesses_to(plain, buffer);
  const Footprints footprints(plain);
  bool is_simple =
      std::ranges::all_of(stores, [](const Op* op) { return op->kind == OpKind::Store; });
  walk(plain.body, [&](const Op& op) {
    const bool may_break = op.kind == OpKind::For && !runs_to_its_end(op);
    is_simple &= !may_break || !contains(op.regions[0], OpKind::Store);
  });
  if (!is_simple || !footprints.touch_once(stores)) return false;
  Builder out(kernel, kernel.body, kernel.span);
  Value* covered = footprints.touch_all(stores, out);
  if (constant_int(covered) == 0) return false;
  out.add(OpKind::Require, {covered}, {},
          "there is no gradient: this leaves part of `" + kernel.buffers[buffer].name +
              "` unwritten, which a pipeline may then read before it writes it; declare that "
              "pipeline's tensor `mut`");
  analyze_uniformity(kernel);
  return true;
}

// Whether the launch writes all of its view, or else fails.
bool require_to_fill(Kernel& pipeline, const Use& write) {
  Kernel& callee = own_callee(pipeline, *write.launch);
  const int buffer = buffer_of_parameter(callee, write.parameter);
  if (!callee.is_pipeline) return require_stores_to_cover(callee, buffer);
  const PipelineUses uses(callee);
  return std::ranges::any_of(uses.writes(buffer), [&](const Use& inner) {
    return uses.always_runs(inner) && uses.is_whole(inner.view) && require_to_fill(callee, inner);
  });
}

const Op* early_read(Kernel& pipeline, int buffer, bool is_written_afterwards) {
  const PipelineUses uses(pipeline);
  for (const Use& read : uses.reads(buffer)) {
    const bool is_lost =
        is_written_afterwards || (uses.is_written_after(read) && uses.is_overwritten(read));
    const auto fills = [&](const Use& write) {
      return uses.comes_first(write, read) &&
             (uses.is_whole(write.view) || write.view == read.view) &&
             require_to_fill(pipeline, write);
    };
    if ((!is_lost && read.permission == Permission::Read) ||
        !reads_parameter(callee_of(pipeline, *read.launch), read.parameter) ||
        std::ranges::any_of(uses.writes(buffer), fills))
      continue;
    Kernel& callee = own_callee(pipeline, *read.launch);
    if (!callee.is_pipeline ||
        early_read(callee, buffer_of_parameter(callee, read.parameter), is_lost) != nullptr)
      return read.launch;
  }
  return nullptr;
}

// Whether the pipeline's own adjoint takes the tickets from that parameter.
bool holds_tickets(const Kernel& kernel, int parameter) {
  return kernel.is_pipeline &&
         PipelineUses(kernel).is_drawn_once(buffer_of_parameter(kernel, parameter));
}

void keep_tickets(Kernel& pipeline, Region& region, Position launch,
                  const std::set<int>& ticketed) {
  std::vector<LaunchOperand> arguments = arguments_of(pipeline, *launch);
  const Kernel& callee = callee_of(pipeline, *launch);
  Region before;
  PipelineBuilder host(pipeline, before, launch->span);
  std::set<int> inner;
  for (int i = 0; i < std::ssize(arguments); ++i) {
    const Parameter& parameter = callee.parameters[i];
    if (parameter.permission == Permission::Read || !ticketed.contains(arguments[i].buffer))
      continue;
    if (holds_tickets(callee, i)) {
      inner.insert(buffer_of_parameter(callee, i));
      continue;
    }
    const LaunchOperand stand_in = host.scratch(parameter.type, arguments[i].extents);
    if (reads_parameter(callee, i)) host.copy(arguments[i], stand_in, parameter.type);
    arguments[i] = stand_in;
  }
  if (!inner.empty()) {
    Kernel& own = own_callee(pipeline, *launch);
    gradient::keep_tickets(own, inner);
    for (const int buffer : inner)
      own.parameters[own.buffers[buffer].parameter].permission = Permission::Read;
    PipelineBuilder(own).prune();
  }
  const Values sizes(launch->operands.end() - std::ssize(callee.sizes), launch->operands.end());
  host.launch(std::shared_ptr(pipeline.launched[launch->get<Callee>().kernel]), arguments, sizes);
  region.ops.splice(region.ops.erase(launch), before.ops);
}

}  // namespace

const Op* early_read(Kernel& pipeline, int buffer) { return early_read(pipeline, buffer, false); }

void expose_reads_of_outputs(Kernel& pipeline) {
  for (std::shared_ptr<const Kernel>& callee : pipeline.launched) {
    // The library reads back only what it has written.
    if (!callee->is_pipeline || callee->adjoint || is_vouched_for(*callee)) continue;
    Kernel exposed = clone(*callee);
    expose_reads_of_outputs(exposed);
    for (int i = 0; i < std::ssize(exposed.parameters); ++i) {
      Parameter& parameter = exposed.parameters[i];
      if (parameter.permission == Permission::Out && reads_parameter(exposed, i) &&
          (is_float(parameter.type) || !holds_tickets(exposed, i)))
        parameter.permission = Permission::Mut;
    }
    callee = std::make_shared<const Kernel>(std::move(exposed));
  }
}

void keep_tickets(Kernel& pipeline, const std::set<int>& ticketed) {
  if (ticketed.empty()) return;
  rewrite(pipeline.body, [&](Region& region, Position op) {
    if (op->kind == OpKind::Launch) keep_tickets(pipeline, region, op, ticketed);
  });
}

}  // namespace tile::gradient
