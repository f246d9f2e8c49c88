#include "compiler/gradient/tangent/forward_sweep.h"

#include <fmt/format.h>

#include <algorithm>

#include "compiler/analysis/uniformity.h"
#include "compiler/gradient/pipelines/out_tensors.h"
#include "compiler/gradient/pipelines/pipeline_uses.h"
#include "compiler/gradient/rules/cancelling.h"
#include "compiler/gradient/rules/derivatives.h"
#include "compiler/gradient/rules/extreme_atomics.h"
#include "compiler/gradient/tangent/refusal.h"
#include "compiler/gradient/tangent/slopes.h"
#include "compiler/gradient/tangent/tangent.h"
#include "compiler/gradient/tangent/transposed.h"
#include "compiler/gradient/tangent/transposed_rule.h"
#include "compiler/gradient/tangent/written_tangent.h"
#include "compiler/ir/verifier.h"

namespace tile::gradient {
namespace {

void drop_unlaunched(Kernel& pipeline) {
  std::vector<std::shared_ptr<const Kernel>> launched;
  std::map<int, int> places;
  walk(pipeline.body, [&](Op& op) {
    if (op.kind != OpKind::Launch) return;
    int& index = std::get<Callee>(op.attribute).kernel;
    if (places.try_emplace(index, launched.size()).second)
      launched.push_back(pipeline.launched[index]);
    index = places.at(index);
  });
  pipeline.launched = std::move(launched);
}

}  // namespace

std::map<int, LaunchOperand> declare_tangents(PipelineBuilder& host, const Roles& roles,
                                              const std::string& prefix) {
  Kernel& pipeline = host.kernel();
  std::map<int, LaunchOperand> tangents;
  for (int i = 0; i < std::ssize(roles); ++i) {
    if (!has_tangent(roles[i])) continue;
    const Parameter model = pipeline.parameters[i];
    if (model.is_tensor) {
      declare_like(pipeline, i, prefix + model.name, model.type, model.permission);
    } else {
      pipeline.parameters.push_back({prefix + model.name, model.type});
    }
    tangents[i] = host.parameter(static_cast<int>(pipeline.parameters.size()) - 1);
  }
  pipeline.name = tangent_name(pipeline.name);
  return tangents;
}

ForwardSweep::ForwardSweep(const Kernel& primal, Roles roles, std::string prefix)
    : kernel_(clone(primal)), roles_(std::move(roles)), prefix_(std::move(prefix)) {}

Kernel ForwardSweep::derive() && {
  if (is_transposed(kernel_)) return tangent_of_transposed(kernel_, roles_, prefix_);
  if (kernel_.adjoint) return tangent_by_written_adjoint(kernel_, roles_, prefix_);
  expose_reads_of_outputs(kernel_);
  detach_cancelling(kernel_);
  analyze_uniformity(kernel_);
  find_flows();
  if (has_extreme_atomics(kernel_)) {
    if (const auto shared = share_extremes(kernel_, needed_))
      return ForwardSweep(*shared, roles_, prefix_).derive();
  }
  declare_counterparts();
  find_first_writes();
  sweep(kernel_.body);
  drop_unlaunched(kernel_);
  kernel_.name = tangent_name(kernel_.name);
  // The hints were for a kernel with half as many tiles.
  kernel_.hints.live_tiles *= 2;
  kernel_.hints.occupancy = kernel_.hints.stages = 0;
  analyze_uniformity(kernel_);
  verify(kernel_, "the derivation of a tangent");
  return std::move(kernel_);
}

void ForwardSweep::find_flows() {
  Flow::Nodes sources;
  Flow::Nodes sinks;
  for (int i = 0; i < std::ssize(roles_); ++i) {
    if (roles_[i] == Role::Bits || roles_[i] == Role::Given) sources.merge(nodes_of(kernel_, i));
    if (has_tangent(roles_[i]) && kernel_.parameters[i].permission != Permission::Read)
      sinks.merge(nodes_of(kernel_, i));
  }
  needed_ = Flow(kernel_).between(sources, sinks);
}

void ForwardSweep::find_first_writes() {
  const PipelineUses uses(kernel_);
  for (const auto& [buffer, counterpart] : counterparts_) {
    const int parameter = kernel_.buffers[buffer].parameter;
    if (parameter >= 0 && roles_[parameter] == Role::Given) continue;
    for (const PipelineUses::Use& write : uses.writes(buffer)) {
      if (!uses.has_past(*write.launch, buffer)) first_writes_.emplace(write.launch, buffer);
    }
  }
}

void ForwardSweep::declare_counterparts() {
  for (int i = 0; i < std::ssize(roles_); ++i) {
    if (!has_tangent(roles_[i])) continue;
    Parameter parameter = kernel_.parameters[i];
    parameter.name.insert(0, prefix_);
    parameter.is_optional = false;
    positions_[i] = static_cast<int>(kernel_.parameters.size());
    kernel_.parameters.push_back(std::move(parameter));
  }
  for (const auto& [a, b] : std::vector(kernel_.in_place)) {
    if (positions_.contains(a) && positions_.contains(b))
      kernel_.in_place.emplace_back(positions_[a], positions_[b]);
  }
  const auto count = std::ssize(kernel_.buffers);
  for (int i = 0; i < count; ++i) {
    Buffer buffer = kernel_.buffers[i];
    const bool is_own = buffer.parameter < 0;
    if (is_own ? !needed_.contains(i) || !is_float(buffer.element)
               : !positions_.contains(buffer.parameter))
      continue;
    buffer.name.insert(0, prefix_);
    if (!is_own) buffer.parameter = positions_.at(buffer.parameter);
    counterparts_[i] = static_cast<int>(kernel_.buffers.size());
    kernel_.buffers.push_back(std::move(buffer));
  }
  walk(kernel_.body, [&](const Op& op) {
    if (op.kind == OpKind::Stride && counterparts_.contains(buffer_of(op)))
      from_strides_.emplace(op.result());
  });
  from_strides_ = Flow(kernel_).reached_from(from_strides_);
}

bool ForwardSweep::needs(const Value* value) const {
  return is_float(value->type.element) && needed_.contains(value);
}

bool ForwardSweep::needs_any(const Values& values) const {
  return std::ranges::any_of(values, [&](const Value* value) { return needs(value); });
}

// Null stands for zero.
Value* ForwardSweep::tangent_of(const Value* primal) const {
  const auto found = companions_.find(primal);
  return found == companions_.end() || !is_float(primal->type.element) ? nullptr : found->second;
}

Value* ForwardSweep::tangent_as(const Builder& out, const Value* primal, ScalarType type) const {
  Value* t = tangent_of(primal);
  return t != nullptr ? out.convert(t, type) : out.zero({type, primal->type.shape});
}

Value* ForwardSweep::wide_tangent(const Builder& out, const Value* primal) const {
  return tangent_as(out, primal, wide(primal->type.element));
}

// It skips the ops that it adds.
void ForwardSweep::sweep(Region& region) {
  for (auto next = region.ops.begin(); next != region.ops.end();) sweep(region, next++);
}

void ForwardSweep::sweep(Region& region, Position op) {
  const Builder before(kernel_, region, op);
  Builder out = Builder::after(kernel_, region, op);
  switch (op->kind) {
    case OpKind::If:
      return sweep_if(*op);
    case OpKind::For:
    case OpKind::Loop:
      return sweep_loop(before, *op);
    case OpKind::Map:
      return sweep_map(before, *op);
    case OpKind::Reduce:
    case OpKind::Scan:
      if (needs_any(op->results) && !sweep_simple_combiner(out, *op)) sweep_combiner(before, *op);
      return;
    case OpKind::Extents:
    case OpKind::Allocate:
    case OpKind::Clear:
      return repeat_declaration(out, *op);
    case OpKind::Require:
      return repeat_requirement(out, *op);
    case OpKind::Store:
    case OpKind::Atomic:
      return sweep_write(out, *op);
    case OpKind::Launch:
      return sweep_launch(region, op);
    default:
      if (needs_any(op->results)) sweep_values(out, *op);
  }
}

void ForwardSweep::sweep_values(Builder& out, const Op& op) {
  switch (op.kind) {
    case OpKind::Argument:
      companions_[op.result()] =
          out.value(op.kind, {}, op.result()->type, positions_.at(parameter_of(op)));
      return;
    case OpKind::Compute:
      return sweep_compute(out, op);
    case OpKind::Detach:
      return sweep_rule(out, op);
    case OpKind::Load:
      return sweep_load(out, op);
    case OpKind::Splat:
    case OpKind::Broadcast:
    case OpKind::Exchange:
    case OpKind::Reshape:
    case OpKind::Permute:
    case OpKind::Flip:
    case OpKind::Slice:
    case OpKind::Extract:
    case OpKind::Gather:
    case OpKind::Scatter:
      return sweep_movement(out, op);
    case OpKind::Local:
    case OpKind::Assemble:
    case OpKind::Shuffle:
      return sweep_lanes(out, op);
    case OpKind::Matmul:
      return sweep_product(out, op);
    default:
      throw no_tangent(op.span, fmt::format("`{}` has no rule", name_of(op.kind)),
                       "give the function that uses it a `grad` clause");
  }
}

void ForwardSweep::sweep_compute(Builder& out, const Op& op) {
  if (takes_bits(op)) throw tangent_through_bits(op.span);
  const ScalarOp kind = op.get<ScalarOp>();
  Value* sum = nullptr;
  if (kind == ScalarOp::Convert) {
    sum = tangent_of(source_of(op));
  } else if (kind == ScalarOp::Select) {
    const auto side = [&](const Value* value) {
      return tangent_of(value) ? wide_tangent(out, value) : out.zero({wide(value->type.element)});
    };
    sum = out(kind, {op.operands[0], side(op.operands[1]), side(op.operands[2])});
  } else {
    const Values operands = widened(out, op.operands);
    for (size_t i = 0; i < operands.size(); ++i) {
      if (tangent_of(op.operands[i]) != nullptr)
        sum =
            out.plus(sum, push_forward(out, kind, operands, i, wide_tangent(out, op.operands[i])));
    }
  }
  if (sum != nullptr) companions_[op.result()] = out.fit(sum, op.result()->type.shape);
}

void ForwardSweep::sweep_rule(Builder& out, const Op& op) {
  if (op.regions.empty()) {
    for (size_t i = 0; i + op.results.size() < op.operands.size(); ++i) {
      Value* input = op.operands[op.results.size() + i];
      if (input->type == op.results[i]->type && tangent_of(input) != nullptr)
        companions_[op.results[i]] = wide_tangent(out, input);
    }
    return;
  }
  Values tangents;
  for (const Value* input : std::span(op.operands).subspan(op.results.size()))
    tangents.push_back(tangent_of(input) != nullptr ? wide_tangent(out, input) : nullptr);
  tangents = transposed_rule(out, op, tangents);
  for (size_t i = 0; i < tangents.size(); ++i) {
    if (tangents[i] != nullptr) companions_[op.results[i]] = tangents[i];
  }
}

bool ForwardSweep::has_companion(const Value* value) const {
  return needs(value) || from_strides_.contains(value);
}

Value* ForwardSweep::companion(Builder out, Value* primal) {
  return is_float(primal->type.element) ? wide_tangent(out, primal) : restrided(out, primal);
}

void ForwardSweep::sweep_if(Op& op) {
  for (Region& side : op.regions) sweep(side);
  const Values results = op.results;
  for (size_t i = 0; i < results.size(); ++i) {
    if (!has_companion(results[i])) continue;
    for (Region& side : op.regions)
      side.yields.push_back(companion(Builder(kernel_, side, op.span), side.yields[i]));
    companions_[results[i]] = add_result(kernel_, op, op.regions[0].yields.back()->type);
  }
}

void ForwardSweep::sweep_loop(const Builder& before, Op& op) {
  Region& body = op.regions[0];
  const auto copied = [](auto values) { return Values(values.begin(), values.end()); };
  const Values initial = copied(LoopOp(op).initial());
  const Values carried = copied(LoopOp(op).carried());
  Values next;
  for (size_t i = 0; i < carried.size(); ++i) {
    if (!has_companion(carried[i]) && !has_companion(op.results[i])) continue;
    next.push_back(body.yields[1 + i]);
    companions_[carried[i]] = add_carried(kernel_, op, companion(before, initial[i]));
    companions_[op.results[i]] = op.results.back();
  }
  sweep(body);
  for (Value* value : next)
    body.yields.push_back(companion(Builder(kernel_, body, op.span), value));
}

void ForwardSweep::sweep_map(const Builder& before, Op& op) {
  Region& body = op.regions[0];
  const Values tiles = op.operands;
  for (size_t i = 0; i < tiles.size(); ++i) {
    if (!needs(body.arguments[i])) continue;
    const Value* t = op.operands.emplace_back(wide_tangent(before, tiles[i]));
    Value* element = body.arguments.emplace_back(kernel_.new_value({t->type.element}));
    companions_[body.arguments[i]] = element;
  }
  sweep(body);
  const Values results = op.results;
  for (size_t i = 0; i < results.size(); ++i) {
    if (!needs(results[i])) continue;
    body.yields.push_back(wide_tangent(Builder(kernel_, body, op.span), body.yields[i]));
    companions_[results[i]] = add_result(kernel_, op, wide(results[i]->type));
  }
}

}  // namespace tile::gradient
