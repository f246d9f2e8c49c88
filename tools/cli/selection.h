// Matches the names on a command line with those in a program. Mismatches throw a UserError.
#pragma once

#include "compiler/check/check.h"
#include "tools/cli/options.h"

namespace tile {

// The one asked for, or else the only one, or else `main`, or else the only pipeline among them.
size_t choose_kernel(const std::vector<std::string>& names,
                     const std::vector<std::string>& pipelines, const CommonOptions& options);

// A misspelt -D would otherwise leave a default in force.
void check_defines(const Program& program, const std::vector<std::string>& kernels,
                   const NamedTexts& defines);

// "`a`, `b` and `c`", or "none".
std::string list_names(const std::vector<std::string>& names);

}  // namespace tile
