// How each kind of op is lowered. Each function defines its op's results.
#pragma once

#include "compiler/lower/emitter.h"

namespace tile::lower {

// arithmetic.cpp: on scalars, or on vectors of one length.
llvm::Value* compute(Emitter& emitter, ScalarOp op, ScalarType operand_type, ScalarType result_type,
                     llvm::ArrayRef<llvm::Value*> operands);

// elementwise.cpp
Items compute_items(Emitter& emitter, ScalarOp op, ScalarType operand_type, ScalarType result_type,
                    const std::vector<Items>& operands);
void lower_compute(Emitter& emitter, const ir::Op& op);
void lower_map(Emitter& emitter, const ir::Op& op);

// relabel.cpp
void lower_iota(Emitter& emitter, const ir::Op& op);
void lower_broadcast(Emitter& emitter, const ir::Op& op);
void lower_local(Emitter& emitter, const ir::Op& op);
void lower_assemble(Emitter& emitter, const ir::Op& op);

// share_results.cpp: if the op has a scratch, only the first copy of each element has its results.
// This hands them to the others.
void share_results(Emitter& emitter, const ir::Op& op);

// exchange.cpp: also Reshape, Slice, Flip and Extract.
void lower_exchange(Emitter& emitter, const ir::Op& op);

// gather.cpp
void lower_gather(Emitter& emitter, const ir::Op& op);
void lower_scatter(Emitter& emitter, const ir::Op& op);

// scan.cpp
void lower_scan(Emitter& emitter, const ir::Op& op);

// control.cpp
void lower_if(Emitter& emitter, const ir::Op& op);
void lower_for(Emitter& emitter, const ir::Op& op);
void lower_loop(Emitter& emitter, const ir::Op& op);

// memory.cpp and atomics.cpp
void lower_load(Emitter& emitter, const ir::Op& op);
void lower_store(Emitter& emitter, const ir::Op& op);
void lower_clear(Emitter& emitter, const ir::Op& op);
void lower_atomic(Emitter& emitter, const ir::Op& op);

// reduce.cpp
void lower_reduce(Emitter& emitter, const ir::Op& op);
// Comes first in a kernel that reduces across a cluster.
void open_mailboxes(Emitter& emitter);

// reports.cpp
void lower_print(Emitter& emitter, const ir::Op& op);
void lower_assert(Emitter& emitter, const ir::Op& op);
void lower_failed(Emitter& emitter, const ir::Op& op);
// With --check, reports an element access that is out of range.
void check_range(Emitter& emitter, const ir::Op& op);
// Called before each op, to keep the count of statements that orders the reports.
void count_statement(Emitter& emitter, const ir::Op& op);

inline size_t item_count(const ir::Value* value) {
  return value->layout ? value->layout->item_count() : 1;
}

// entry.cpp
void lower_roles(Emitter& emitter, const ir::Op& op);

}  // namespace tile::lower
