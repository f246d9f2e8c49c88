#pragma once

#include <string>

#include "compiler/ir/ir.h"

namespace tile::ir {

std::string to_string(const Type& type);
std::string to_string(const Kernel& kernel);

}  // namespace tile::ir
