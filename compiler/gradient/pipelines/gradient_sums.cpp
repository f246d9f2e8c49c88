// The tensors that hold a pipeline's gradients, and whether a launch's adjoint sets or adds to
// them.
#include <algorithm>

#include "compiler/gradient/pipelines/pipeline_derivation.h"

namespace tile::gradient {

ScalarType PipelineDerivation::sum_type(int buffer) const {
  const ScalarType type = primal.buffers[buffer].element;
  return uses_.is_read_often(buffer) ? wide(type) : type;
}

const Op* PipelineDerivation::setter_of(int buffer) const {
  const int parameter = primal.buffers[buffer].parameter;
  const bool may_set =
      parameter < 0 || (wanted_[parameter] == Gradient::Set &&
                        primal.parameters[parameter].permission == Permission::Read);
  return may_set && has_sum(buffer) && sum_type(buffer) == primal.buffers[buffer].element
             ? uses_.last_reader(buffer)
             : nullptr;
}

void PipelineDerivation::declare_gradient(const Value* value) {
  if (is_float(value->type.element) && needed_.contains(value))
    scalar_gradients_[value] = host_.scratch(wide(value->type.element), {}, true);
}

void PipelineDerivation::declare_parameter(int index) {
  const Parameter& parameter = primal.parameters[index];
  const int buffer = buffer_of_parameter(primal, index);
  const bool is_set = given_.contains(index) && parameter.permission == Permission::Read &&
                      wanted_[index] == Gradient::Set;
  if (buffer < 0 || !has_sum(buffer)) {
    if (is_set) host_.clear(given(index));
  } else {
    declare_sum(index, buffer, is_set);
  }
  if (buffer < 0) return;
  const LaunchOperand original = tensors_[buffer] = host_.parameter(index);
  if (uses_.is_drawn_once(buffer)) drawn_.insert(buffer);
  if (!uses_.is_written(buffer) || drawn_.contains(buffer)) return;
  tensors_[buffer] = host_.scratch(parameter.type, original.extents);
  stand_ins_[buffer] = tensors_[buffer].buffer;
  // A launch may read a part of an `out` tensor that none has written.
  if (parameter.permission == Permission::Mut || uses_.is_read(buffer) || trains_)
    host_.copy(original, tensors_[buffer]);
}

void PipelineDerivation::declare_sum(int index, int buffer, bool is_set) {
  const Permission permission = primal.parameters[index].permission;
  const bool is_input = permission == Permission::Read;
  bool is_changed = uses_.is_read(buffer);
  walk(primal.body, [&](const Op& op) {
    is_changed |= op.kind == OpKind::Launch &&
                  std::ranges::count(op.get<Callee>().buffers, buffer) > 0 &&
                  uses_.has_past(op, buffer);
  });
  if (given_.contains(index) && sum_type(buffer) == primal.buffers[buffer].element &&
      (permission != Permission::Out || !is_changed)) {
    sums_[buffer] = given(index);
    if (is_set && setter_of(buffer) == nullptr) host_.clear(sums_[buffer]);
    return;
  }
  const bool has_seed = given_.contains(index) && !is_input;
  const LaunchOperand sum = sums_[buffer] =
      host_.scratch(sum_type(buffer), host_.parameter(index).extents, !has_seed);
  if (has_seed) host_.copy(given(index), sum);
  if (!given_.contains(index) || permission == Permission::Out) return;
  afterwards_.emplace_back([=, this] {
    is_input && !is_set ? host_.add_to(sum, given(index)) : host_.copy(sum, given(index));
  });
}

bool PipelineDerivation::goes_round(const Op& op, const Parameter& parameter,
                                    const LaunchOperand& argument) const {
  const int buffer = argument.buffer;
  if (buffer < 0)
    return parameter.type != wide(parameter.type) ||
           std::ranges::count(op.operands, argument.offset) > 1;
  return sum_type(buffer) != parameter.type ||
         (parameter.permission == Permission::Read &&
          std::ranges::count(op.get<Callee>().buffers, buffer) > 1);
}

bool PipelineDerivation::is_set_by(const Op& op, const Parameter& parameter,
                                   const LaunchOperand& argument) const {
  return goes_round(op, parameter, argument) ||
         (argument.buffer >= 0 && setter_of(argument.buffer) == &op);
}

LaunchOperand PipelineDerivation::whole_sum(int buffer) const {
  return host_.whole(sums_.at(buffer).buffer, now(extents_of(primal, buffer)));
}

void PipelineDerivation::clear_sum(int buffer) {
  const int sum = sums_.at(buffer).buffer;
  if (!adjoint_.buffers[sum].is_scratch) return host_.clear(whole_sum(buffer));
  host_.add(OpKind::Clear, {}, {}, sum);
}

}  // namespace tile::gradient
