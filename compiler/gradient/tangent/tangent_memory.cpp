// Loads, stores, atomics and launches.
#include <fmt/format.h>

#include <algorithm>

#include "compiler/gradient/replay/memory_plan.h"
#include "compiler/gradient/rules/extreme_atomics.h"
#include "compiler/gradient/tangent/forward_sweep.h"
#include "compiler/gradient/tangent/refusal.h"

namespace tile::gradient {

// A counterpart has strides of its own. A view's are arithmetic on its tensor's, so the same
// arithmetic gives the same view of the counterpart. `tensor` gets the name of one that is used.
Value* ForwardSweep::restrided(const Builder& out, Value* value, std::string* tensor) {
  ValueMap done;
  const std::function<Value*(Value*)> visit = [&](Value* primal) {
    if (done.contains(primal)) return done.at(primal);
    const Op* op = primal->definition;
    Value* result = primal;
    if (is_defined_by(primal, OpKind::Stride) || is_defined_by(primal, OpKind::Address)) {
      if (!counterparts_.contains(buffer_of(*op))) return primal;
      const int buffer = counterparts_.at(buffer_of(*op));
      if (tensor != nullptr) *tensor = kernel_.buffers[buffer].name;
      result = out.value(
          op->kind, {}, primal->type,
          op->kind == OpKind::Stride ? Attribute(Axes{buffer, axis_of(*op)}) : Attribute(buffer));
    } else if (is_defined_by(primal, OpKind::Compute)) {
      Values operands;
      for (Value* operand : op->operands) operands.push_back(visit(operand));
      if (operands != op->operands)
        result = out.value(op->kind, operands, primal->type, op->attribute);
    } else if (from_strides_.contains(primal)) {
      result = lookup(companions_, primal);
    }
    return done[primal] = result;
  };
  return visit(value);
}

void ForwardSweep::repeat_declaration(const Builder& out, const Op& op) {
  if (counterparts_.contains(buffer_of(op)))
    out.add(op.kind, op.operands, {}, counterparts_.at(buffer_of(op)));
}

// What a view demands of a tensor's strides and address, it demands of the counterpart's too.
void ForwardSweep::repeat_requirement(const Builder& out, const Op& op) {
  std::string tensor = "a tangent";
  Value* condition = restrided(out, op.operands[0], &tensor);
  if (condition != op.operands[0])
    out.add(op.kind, {condition}, {}, fmt::format("for `{}`, {}", tensor, op.get<std::string>()));
}

// `data` is the fill, or what is written.
Op& ForwardSweep::repeat_access(const Builder& out, const Op& op, Value* data) {
  ValueMap changes;
  for (size_t axis = 0; axis < AccessOp(op).axes().size(); ++axis)
    changes[AccessOp(op).stride(axis)] = restrided(out, AccessOp(op).stride(axis));
  Op& copy = out.copy(op, changes);
  AccessOp(copy).access().buffer = counterparts_.at(buffer_of(op));
  copy.operands.back() = data;
  return copy;
}

void ForwardSweep::sweep_load(Builder& out, const Op& op) {
  const Type& type = op.result()->type;
  const Value* fill = AccessOp(op).fill();
  if (!needed_.contains(buffer_of(op))) {
    Value* outside = out(ScalarOp::Not, {is_inside(out, op, address_of(op))});
    companions_[op.result()] = out.fit(out.where(outside, wide_tangent(out, fill)), type.shape);
    return;
  }
  if (type.element != kernel_.buffers[buffer_of(op)].element) throw tangent_through_bits(op.span);
  companions_[op.result()] = repeat_access(out, op, tangent_as(out, fill, type.element)).result();
}

void ForwardSweep::sweep_write(const Builder& out, const Op& op) {
  const int buffer = buffer_of(op);
  if (needs_any(op.results)) {
    throw no_tangent(op.span, "what this atomic gives depends on the order in which threads come",
                     "`detach` it, or read the tensor in a later kernel of a pipeline");
  }
  if (!writes_memory(op) || !counterparts_.contains(buffer)) return;
  const Value* data = AccessOp(op).written();
  const AtomicOp kind = op.kind == OpKind::Store ? AtomicOp::Store : op.get<Access>().atomic;
  const bool replaces = kind == AtomicOp::Store || kind == AtomicOp::Exchange;
  if (needed_.contains(buffer)) {
    if (data->type.element != kernel_.buffers[buffer].element) throw tangent_through_bits(op.span);
    if (!replaces && kind != AtomicOp::Add) {
      throw no_tangent(op.span, "nothing records which value this atomic kept", kExtremeAdvice);
    }
    if (op.get<Access>().order != MemoryOrder::Relaxed) {
      throw no_tangent(op.span, "this atomic would publish a float before its tangent is written",
                       "write the floats first, and then release an integer");
    }
  }
  if (replaces || tangent_of(data) != nullptr)
    repeat_access(out, op, tangent_as(out, data, data->type.element));
}

Role ForwardSweep::role_in(const Op& launch, int parameter, const LaunchOperand& argument) const {
  const Kernel& callee = callee_of(kernel_, launch);
  const Parameter& declared = callee.parameters[parameter];
  const int buffer = argument.buffer;
  const bool is_written = declared.permission != Permission::Read;
  if (!needed_.contains(buffer < 0 ? Flow::Node(argument.offset) : Flow::Node(buffer)))
    return is_written && counterparts_.contains(buffer) ? Role::Zero : Role::None;
  if (buffer < 0 || declared.type == kernel_.buffers[buffer].element) {
    if (!is_float(declared.type)) return Role::Bits;
    const bool starts_as_zero =
        declared.permission == Permission::Out && first_writes_.contains({&launch, buffer});
    return starts_as_zero ? Role::Zero : Role::Given;
  }
  if ((is_written && counterparts_.contains(buffer)) ||
      (is_float(declared.type) && reads_parameter(callee, parameter)))
    throw tangent_through_bits(launch.span);
  return is_float(declared.type) ? Role::None : Role::Bits;
}

std::shared_ptr<const Kernel> ForwardSweep::tangent_of_callee(const Op& launch,
                                                              const Roles& roles) {
  const Kernel& callee = callee_of(kernel_, launch);
  std::shared_ptr<const Kernel>& tangent = callees_[{&callee, roles}];
  try {
    if (!tangent)
      tangent = std::make_shared<const Kernel>(ForwardSweep(callee, roles, prefix_).derive());
  } catch (CompileError& failure) {
    // Library code has no place of its own, and its user cannot follow the advice.
    if (failure.diagnostic.span != launch.span)
      throw failure.note(launch.span, "it is launched here");
    throw no_tangent(launch.span, fmt::format("`{}` has none", callee.name),
                     "do its work in a kernel of your own");
  }
  return tangent;
}

void ForwardSweep::sweep_launch(Region& region, Position op) {
  const Kernel& callee = callee_of(kernel_, *op);
  std::vector<LaunchOperand> arguments = arguments_of(kernel_, *op);
  Roles roles;
  bool writes_tangents = false;
  for (int i = 0; i < std::ssize(arguments); ++i) {
    roles.push_back(role_in(*op, i, arguments[i]));
    writes_tangents |= has_tangent(roles[i]) && callee.parameters[i].permission != Permission::Read;
  }
  if (!writes_tangents) return;
  PipelineBuilder host(kernel_, region, op);
  for (size_t i = 0; i < roles.size(); ++i) {
    if (!has_tangent(roles[i])) continue;
    LaunchOperand view = arguments[i];
    if (view.buffer < 0) {
      view.offset = tangent_as(host, view.offset, view.offset->type.element);
    } else {
      view.buffer = counterparts_.at(view.buffer);
      view.offset = restrided(host, view.offset);
      for (Value*& stride : view.strides) stride = restrided(host, stride);
    }
    arguments.push_back(std::move(view));
  }
  host.launch(tangent_of_callee(*op, roles), arguments,
              Values(op->operands.end() - std::ssize(callee.sizes), op->operands.end()));
  region.ops.erase(op);
}

}  // namespace tile::gradient
