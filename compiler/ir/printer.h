#pragma once

#include <string>

#include "compiler/ir/ir.h"

namespace tile::ir {

struct ScheduledKernel;

std::string to_string(const Type& type);
std::string to_string(const Kernel& kernel);
std::string to_string(const ScheduledKernel& kernel);

}  // namespace tile::ir
