#include "compiler/gradient/pipeline_uses.h"

#include <algorithm>

#include "compiler/gradient/memory_plan.h"
#include "compiler/gradient/tidy.h"

namespace tile::gradient {

PipelineUses::PipelineUses(const Kernel& pipeline) : pipeline_(pipeline), nesting_(pipeline.body) {
  walk(pipeline.body, [&](const Op& op) {
    if (op.kind == OpKind::Extents || op.kind == OpKind::Allocate)
      declarations_[op.get<int>()] = &op;
    if (op.kind != OpKind::Launch) return;
    const Kernel& callee = *pipeline.launched[op.get<Callee>().kernel];
    const std::vector<View> arguments = arguments_of(pipeline, op);
    for (size_t i = 0; i < arguments.size(); ++i)
      uses_.emplace(arguments[i].buffer, Use{&op, arguments[i], callee.parameters[i].permission,
                                             callee.parameters[i].type});
  });
}

std::vector<PipelineUses::Use> PipelineUses::uses(int buffer, bool writing) const {
  std::vector<Use> found;
  for (auto [use, end] = uses_.equal_range(buffer); use != end; ++use) {
    if (use->second.permission != (writing ? Permission::Read : Permission::Out))
      found.push_back(use->second);
  }
  return found;
}

bool PipelineUses::repeats(const Op& launch, int buffer) const {
  return nesting_.enclosing_loop(launch) != nesting_.enclosing_loop(*declarations_.at(buffer));
}

bool PipelineUses::is_written(int buffer) const { return !uses(buffer, true).empty(); }
bool PipelineUses::is_read(int buffer) const { return !uses(buffer, false).empty(); }

bool PipelineUses::is_written_from(const Op& op, int buffer, bool counting_itself) const {
  const Op* loop = nesting_.enclosing_loop(op);
  return std::ranges::any_of(uses(buffer, true), [&](const Use& use) {
    return nesting_.of(*use.launch).first >= nesting_.of(op).first + (counting_itself ? 0 : 1) &&
           (loop == nullptr || nesting_.encloses(*loop, use.launch));
  });
}

bool PipelineUses::has_past(const Op& launch, int buffer) const {
  const int parameter = pipeline_.buffers[buffer].parameter;
  if (parameter >= 0 && pipeline_.parameters[parameter].permission == Permission::Mut) return true;
  return repeats(launch, buffer) || std::ranges::any_of(uses(buffer, true), [&](const Use& use) {
           return nesting_.of(*use.launch).first < nesting_.of(launch).first;
         });
}

bool PipelineUses::is_read_often(int buffer) const {
  const std::vector<Use> reads = uses(buffer, false);
  return reads.size() > 1 || (reads.size() == 1 && repeats(*reads[0].launch, buffer));
}

bool PipelineUses::is_read_once_whole(int buffer) const {
  const std::vector<Use> reads = uses(buffer, false);
  if (reads.size() != 1) return false;
  const auto& [launch, view, permission, type] = reads[0];
  const Op& declaration = *declarations_.at(buffer);
  if (type != pipeline_.buffers[buffer].element ||
      nesting_.of(*launch).region != nesting_.of(declaration).region ||
      is_written_from(*launch, buffer, true) || constant_int(view.offset) != 0 ||
      view.extents.size() != declaration.operands.size())
    return false;
  for (int axis = 0; axis < std::ssize(view.extents); ++axis) {
    const Value* extent = view.extents[axis];
    const Value* declared = declaration.operands[axis];
    const bool is_whole =
        extent == declared ||
        (constant_int(extent) && constant_int(extent) == constant_int(declared)) ||
        (is_defined_by(extent, OpKind::Compute) &&
         extent->definition->operands == Values{declaration.operands[axis]} &&
         extent->definition->get<ScalarOp>() == ScalarOp::Convert);
    if (!is_whole || !is_defined_by(view.strides[axis], OpKind::Stride) ||
        view.strides[axis]->definition->get<Axes>() != Axes{buffer, axis})
      return false;
  }
  return true;
}

bool PipelineUses::is_drawn_once(int buffer) const {
  const int parameter = pipeline_.buffers[buffer].parameter;
  const std::vector<Use> writes = uses(buffer, true);
  return parameter >= 0 && pipeline_.parameters[parameter].permission == Permission::Out &&
         writes.size() == 1 && !repeats(*writes[0].launch, buffer) &&
         unrepeatable_op(*pipeline_.launched[writes[0].launch->get<Callee>().kernel]) != nullptr;
}

std::vector<int> PipelineUses::state_of(const Op& loop) const {
  const auto is_inside = [&](const Use& use) { return nesting_.encloses(loop, use.launch); };
  std::vector<int> state;
  for (const auto& [buffer, declaration] : declarations_) {
    if (!nesting_.encloses(loop, declaration) && is_written_from(loop, buffer, true) &&
        std::ranges::any_of(uses(buffer, false), is_inside))
      state.push_back(buffer);
  }
  return state;
}

const Op* unrepeatable_op(const Kernel& kernel) {
  const Op* found = nullptr;
  const auto uses = count_uses(kernel);
  walk(kernel.body, [&](const Op& op) {
    if (found == nullptr && op.kind == OpKind::Launch)
      found = unrepeatable_op(*kernel.launched[op.get<Callee>().kernel]);
    if (op.kind == OpKind::Atomic && !op.results.empty() && uses.contains(op.result())) found = &op;
  });
  return found;
}

void expose_reads_of_outputs(Kernel& pipeline) {
  for (std::shared_ptr<const Kernel>& callee : pipeline.launched) {
    if (!callee->is_pipeline || callee->adjoint) continue;
    Kernel exposed = clone(*callee);
    expose_reads_of_outputs(exposed);
    for (int i = 0; i < std::ssize(exposed.parameters); ++i) {
      Permission& permission = exposed.parameters[i].permission;
      if (permission == Permission::Out && reads_parameter(exposed, i))
        permission = Permission::Mut;
    }
    callee = std::make_shared<const Kernel>(std::move(exposed));
  }
}

bool works_in_place(const Kernel& kernel, int input, int output) {
  if (kernel.is_pipeline || kernel.parameters[input].permission != Permission::Read) return false;
  Kernel merged = clone(kernel);
  const int from = buffer_of_parameter(kernel, input);
  const int to = buffer_of_parameter(kernel, output);
  walk(merged.body, [&](Op& op) {
    int* buffer = is_access(op)               ? &std::get<Access>(op.attribute).buffer
                  : op.kind == OpKind::Stride ? std::get<Axes>(op.attribute).data()
                                              : nullptr;
    if (buffer != nullptr && *buffer == from) *buffer = to;
  });
  tidy(merged);
  count_from_zero(merged);
  tidy(merged);
  return !MemoryPlan(merged).changing_buffers().contains(to);
}

}  // namespace tile::gradient
