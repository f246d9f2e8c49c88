#pragma once

#include "compiler/diagnostics/diagnostic.h"
#include "compiler/ir/ir.h"

namespace tile::check {

// The value that makes an If's or a loop's own control flow varying, or null.
const ir::Value* varying_control(const ir::Op& op);

// The condition that the user wrote, behind the flags that stand for an early exit.
const ir::Value* written_condition(const ir::Value* control);

// Notes that lead from a varying value back to where threads first differ.
std::vector<Note> why_varying(const ir::Kernel& kernel, const ir::Value* value);

}  // namespace tile::check
