// The layouts in which the tensor cores take and give matrices.
#pragma once

#include "compiler/arch/arch.h"
#include "compiler/ir/ir.h"
#include "compiler/ir/scheduled.h"

namespace tile {

// A thread's items run through the fragments of a row of fragments, four items each, then down.
Layout accumulator_layout(const ir::MmaPlan& plan, const Shape& result);

// Of the left operand in registers. For 16-bit elements and one column of units it is an
// accumulator's layout, so one product can feed the next with no exchange.
Layout left_operand_layout(const ir::MmaPlan& plan, int64_t rows);

}  // namespace tile
