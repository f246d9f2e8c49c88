// A varying `if` or loop is one statement, inside which no barrier can stand.
//
//   if t < d { s[t] += s[t + d]; }      The threads read only what none of them writes.
//   if t >= d { s[t] += s[t - d]; }     Thread 2 reads s[1] while thread 1 writes it.
//
// Such indices come in too many forms to prove apart, so the warning needs an example instead: two
// threads that meet when the block is rehearsed.
#pragma once

#include "compiler/diagnostics/diagnostic.h"
#include "compiler/ir/ir.h"

namespace tile::check {

// Warns where, within one of the statements, a thread reads an element of a `shared` tensor that
// another writes.
void warn_of_shared_races(const ir::Kernel& kernel, const std::vector<const ir::Op*>& statements,
                          Diagnostics& diagnostics);

}  // namespace tile::check
