#include "compiler/gradient/forward.h"

#include <algorithm>
#include <unordered_map>

#include "compiler/analysis/aliasing.h"
#include "compiler/analysis/uniformity.h"
#include "compiler/diagnostics/diagnostic.h"
#include "compiler/transform/normalize.h"
#include "compiler/transform/pipeline_builder.h"
#include "compiler/transform/resize_tiles.h"

namespace tile::gradient {
namespace {

using namespace ir;
using enum ScalarOp;
using enum ScalarType;

ScalarOp accurate(ScalarOp op) {
  const std::string_view name = info(op).name;
  return name.starts_with("fast_") ? *scalar_op_named(name.substr(5)) : op;
}

ScalarType in_f64(ScalarType type) { return is_float(type) ? F64 : type; }

void expect_own_type(const Kernel& kernel, const Op& op, int buffer, ScalarType used) {
  const ScalarType stored = kernel.buffers[buffer].element;
  if (used == stored || (!is_float(used) && !is_float(stored))) return;
  throw CompileError(
      "no-finite-differences", op.span,
      "finite differences are taken in f64, where this `bitcast` view has no meaning")
      .note("check a version that reads the tensor in its own type");
}

// These ops depend on a float's width.
void keep_meaning(Kernel& kernel, Region& region, Position op,
                  std::unordered_map<Value*, ScalarType>& narrow) {
  Builder before(kernel, region, op);
  if (op->kind == OpKind::Launch) {
    const auto& callee = op->get<Callee>();
    for (size_t i = 0; i < callee.buffers.size(); ++i) {
      if (callee.buffers[i] >= 0)
        expect_own_type(kernel, *op, callee.buffers[i],
                        kernel.launched[callee.kernel]->parameters[i].type);
    }
  } else if (is_access(*op)) {
    const Buffer& buffer = kernel.buffers[buffer_of(*op)];
    expect_own_type(kernel, *op, buffer_of(*op), AccessOp(*op).value()->type.element);
    Value* growth =
        before.integer(I64, byte_size(in_f64(buffer.element)) / byte_size(buffer.element));
    for (size_t axis = 0; buffer.is_shared() && axis < op->get<Access>().axes.size(); ++axis)
      AccessOp(*op).stride(axis) = before(Mul, {AccessOp(*op).stride(axis), growth});
  } else if (computes(*op, Bitcast)) {
    Value* source = before.value(OpKind::Compute, op->operands, op->operands[0]->type, Convert);
    Value* bits = before.value(OpKind::Compute, {source}, op->result()->type, Bitcast);
    for (Value* value : {source, bits}) narrow[value] = value->type.element;
    op->operands = {bits};
    op->attribute = Convert;
  }
}

Kernel widened(const Kernel& original) {
  Kernel kernel = clone(original);
  std::unordered_map<Value*, ScalarType> narrow;
  rewrite(kernel.body,
          [&](Region& region, Position op) { keep_meaning(kernel, region, op, narrow); });
  for (Value& value : *kernel.values) {
    if (!narrow.contains(&value)) value.type.element = in_f64(value.type.element);
  }
  walk(kernel.body, [](Op& op) {
    if (op.kind == OpKind::Compute) op.attribute = accurate(op.get<ScalarOp>());
    if (op.kind == OpKind::Matmul) op.attribute = Product{};
    if (op.kind == OpKind::Constant)
      op.attribute = convert(op.get<Scalar>(), op.result()->type.element);
  });
  drop_idle_conversions(kernel.body);
  for (Parameter& parameter : kernel.parameters) parameter.type = in_f64(parameter.type);
  for (Buffer& buffer : kernel.buffers) buffer.element = in_f64(buffer.element);
  for (auto& callee : kernel.launched) callee = std::make_shared<const Kernel>(widened(*callee));
  analyze_uniformity(kernel);
  return kernel;
}

}  // namespace

void strip_rules(Region& region) {
  ValueMap undetached;
  walk(region, [&](const Op& op) {
    for (size_t i = 0; op.kind == OpKind::Detach && i < op.results.size(); ++i)
      undetached[op.results[i]] = lookup(undetached, op.operands[i]);
  });
  replace_uses(region, undetached);
  remove_ops(region, [](const Op& op) { return op.kind == OpKind::Detach; });
}

void strip_all_rules(Kernel& kernel) {
  strip_rules(kernel.body);
  kernel.adjoint.reset();
  for (auto& callee : kernel.launched) {
    Kernel own = clone(*callee);
    strip_all_rules(own);
    callee = std::make_shared<const Kernel>(std::move(own));
  }
}

void offer_auto_sizes(Kernel& kernel) {
  for (auto& callee : kernel.launched) {
    Kernel own = clone(*callee);
    offer_auto_sizes(own);
    callee = std::make_shared<const Kernel>(std::move(own));
  }
  if (kernel.auto_values.empty() || !contains(kernel.body, OpKind::Matmul)) return;
  Kernel resizable = clone(kernel);
  normalize(resizable);
  analyze_uniformity(resizable);
  offer_product_tiles(resizable);
  if (!resizable.candidates.empty()) kernel = std::move(resizable);
}

Kernel silent_forward(const Kernel& kernel) {
  Kernel forward = clone(kernel);
  strip_rules(forward.body);
  remove_ops(forward.body,
             [](const Op& op) { return op.kind == OpKind::Print || op.kind == OpKind::Assert; });
  forward.adjoint.reset();
  for (auto& callee : forward.launched)
    callee = std::make_shared<const Kernel>(silent_forward(*callee));
  return forward;
}

Kernel forward_in_f64(const Kernel& kernel) { return widened(silent_forward(kernel)); }

}  // namespace tile::gradient
