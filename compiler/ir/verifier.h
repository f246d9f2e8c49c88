#pragma once

#include <string_view>

#include "compiler/ir/ir.h"

namespace tile::ir {

struct ScheduledKernel;

// Throws an InternalError that blames `author` if the kernel breaks a rule of ir.h.
void verify(const Kernel& kernel, std::string_view author);
void verify(const ScheduledKernel& kernel, std::string_view author);

}  // namespace tile::ir
