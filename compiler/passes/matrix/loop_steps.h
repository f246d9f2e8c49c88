// Pieces for passes that make a counted loop or take one apart.
#pragma once

#include "compiler/ir/builder.h"
#include "compiler/ir/query.h"

namespace tile {

// Whether the op is a For that counts up by a known step and has no early exit.
inline bool is_counted_loop(const ir::Op* op) {
  return op != nullptr && op->kind == ir::OpKind::For &&
         ir::constant_int(op->operands[2]).value_or(0) > 0 &&
         ir::constant_int(op->regions[0].yields[0]) == 1;
}

// The index after one that is in range, or the loop's stop where that would wrap.
inline ir::Value* next_index(ir::Builder& builder, const ir::Op& loop, ir::Value* index) {
  ir::Value* next = builder.compute(ScalarOp::Add, {index, loop.operands[2]});
  if (ir::constant_int(loop.operands[2]) == 1) return next;
  return builder.compute(ScalarOp::Select,
                         {builder.compute(ScalarOp::Gt, {next, index}), next, loop.operands[1]});
}

// A loop of i32 indices from 0, to which the caller adds the ops and what they yield for `carried`.
inline ir::Op& add_counted_loop(ir::Builder& builder, int64_t stop, int64_t step,
                                ir::Value* carried = nullptr) {
  ir::Kernel& kernel = builder.kernel();
  const auto number = [&](int64_t value) { return builder.integer(ScalarType::I32, value); };
  ir::Value* go_on = builder.boolean(true);
  ir::Op& loop = builder.add(ir::OpKind::For, {number(0), number(stop), number(step)}, {});
  ir::Region& body = loop.regions.emplace_back();
  body.arguments = {kernel.new_value({ScalarType::I32})};
  body.yields = {go_on};
  if (carried == nullptr) return loop;
  loop.operands.push_back(carried);
  body.arguments.push_back(kernel.new_value(carried->type));
  loop.results = {kernel.new_value(carried->type)};
  loop.result()->definition = &loop;
  return loop;
}

// New values with the types and layouts of `models`.
inline ir::Values values_like(ir::Kernel& kernel, const ir::Values& models, ir::Op* definition) {
  ir::Values values;
  for (const ir::Value* model : models) {
    values.push_back(&kernel.values->emplace_back(*model));
    values.back()->definition = definition;
  }
  return values;
}

}  // namespace tile
