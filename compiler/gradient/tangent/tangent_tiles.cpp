// Ops that move elements, products, reductions and scans.
#include "compiler/gradient/rules/derivatives.h"
#include "compiler/gradient/tangent/forward_sweep.h"
#include "compiler/gradient/tangent/slopes.h"

namespace tile::gradient {
namespace {

using enum ScalarOp;

// The same op on other floats.
Values with_operands(const Builder& out, const Op& op, Values operands) {
  ValueMap none;
  Op& copy = out.copy(op, none);
  copy.operands = std::move(operands);
  for (Value* result : copy.results) result->type.element = source_of(copy)->type.element;
  return copy.results;
}

// The sums of the elements that a reduction or a scan of one tile combines.
Value* sums_like(Builder& out, const Op& combiner, Value* tile) {
  const Type element{tile->type.element};
  Values operands = combiner.operands;
  operands[0] = tile;
  Op& sum = out.add(combiner.kind, operands, {{element.element, combiner.result()->type.shape}},
                    combiner.attribute);
  out.fill(sum.regions.emplace_back(), {element, element},
           [&](const Values& pair) { return Values{out(Add, pair)}; });
  return sum.result();
}

}  // namespace

void ForwardSweep::sweep_movement(const Builder& out, const Op& op) {
  const bool picks = op.kind == OpKind::Gather || op.kind == OpKind::Scatter;
  const size_t fill = op.kind == OpKind::Slice ? 1 : picks ? 2 : 0;
  const Value* moved = tangent_of(source_of(op));
  const bool has_one_source = moved != nullptr && (fill == 0 || !tangent_of(op.operands[fill]));
  const ScalarType type = has_one_source ? moved->type.element : wide(op.result()->type.element);
  Values operands = op.operands;
  for (const size_t data : {size_t{0}, fill})
    operands[data] = tangent_as(out, op.operands[data], type);
  companions_[op.result()] = with_operands(out, op, operands)[0];
}

void ForwardSweep::sweep_lanes(const Builder& out, const Op& op) {
  Values operands = op.operands;
  for (Value*& operand : operands) {
    if (is_float(operand->type.element)) operand = wide_tangent(out, operand);
  }
  if (op.kind == OpKind::Local) operands[0] = out.exchange(operands[0], *source_of(op)->layout);
  const Values tangents = with_operands(out, op, operands);
  for (size_t i = 0; i < tangents.size(); ++i) companions_[op.results[i]] = tangents[i];
}

void ForwardSweep::sweep_product(Builder& out, const Op& op) {
  const MatmulOp product(op);
  Value* sum = wide_tangent(out, product.accumulator());
  for (const size_t side : {0, 1}) {
    Values factors{product.a(), product.b()};
    factors[side] = tangent_of(factors[side]);
    if (factors[side] == nullptr) continue;
    sum =
        add_product(out, factors[0], factors[1], sum, product.a()->type.element, op.get<Product>());
  }
  companions_[op.result()] = sum;
}

bool ForwardSweep::sweep_simple_combiner(Builder& out, const Op& op) {
  const std::optional<ScalarOp> kind = combining_op(op);
  if (kind != Add && (op.kind == OpKind::Scan || (kind != Min && kind != Max))) return false;
  Value* tile = source_of(op);
  Value* t = wide_tangent(out, tile);
  if (kind == Add) {
    companions_[op.result()] = sums_like(out, op, t);
    return true;
  }
  // Equal elements count equally, and so do NaNs, which beat every number.
  Value* wins =
      out(Or, {out(Eq, {tile, out.fit(op.result(), tile->type.shape)}), out(Ne, {tile, tile})});
  Value* count = sums_like(out, op, out.where(wins, out.number_like(t, 1)));
  Value* total = sums_like(out, op, out.where(wins, t));
  companions_[op.result()] = out(Div, {total, out(Max, {count, out.number_like(t, 1)})});
  return true;
}

// The function's own tangent combines pairs of a value and its tangent, and is associative as the
// function is.
void ForwardSweep::sweep_combiner(const Builder& before, Op& op) {
  Region& body = op.regions[0];
  const size_t count = op.results.size();
  const Values arguments = body.arguments;
  Values yields;
  for (size_t i = 0; i < count; ++i) {
    if (!needs_any({op.results[i], arguments[i], arguments[count + i]})) continue;
    yields.push_back(body.yields[i]);
    const Type element{wide(op.results[i]->type.element)};
    const auto place = std::ssize(op.results);
    op.operands.insert(op.operands.begin() + place, wide_tangent(before, op.operands[i]));
    body.arguments.insert(body.arguments.begin() + place,
                          companions_[arguments[i]] = kernel_.new_value(element));
    body.arguments.push_back(companions_[arguments[count + i]] = kernel_.new_value(element));
    Value* result = add_result(kernel_, op, wide(op.results[i]->type));
    companions_[op.results[i]] = result;
  }
  sweep(body);
  for (const Value* yield : yields)
    body.yields.push_back(wide_tangent(Builder(kernel_, body, op.span), yield));
}

}  // namespace tile::gradient
