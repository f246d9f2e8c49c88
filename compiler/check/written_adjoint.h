// `kernel k(...) grad NAME`.
#pragma once

#include "compiler/check/signature.h"

namespace tile::check {

// Call it once the signature is declared. If the kernel is differentiated, it checks NAME and sets
// ir::Kernel::adjoint. A kernel that a pipeline launches has no program and no bindings.
//
// That adjoint is only fit to run. Its own `adjoint` is NAME again, as checked for derivatives,
// from which tangents are made. That one is null if the check fails, which is no error until it is
// used.
bool check_written_adjoint(Evaluator& evaluator, const Program* program, const Bindings& bindings);

}  // namespace tile::check
