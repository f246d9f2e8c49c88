// Pieces for passes that take a counted loop apart.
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
