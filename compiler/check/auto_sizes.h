// `<BM = auto>`: the kernel is checked once for each of a few tile sizes, and a dispatcher picks
// between those at launch.
#pragma once

#include "compiler/check/signature.h"

namespace tile::check {

// Whether the default is the word `auto`, and the file has nothing of that name.
bool is_auto(const ast::Generic& generic, const Module& module);

// Checks a kernel with those of its compile-time parameters. Nothing if it has reported an error.
using KernelChecker = std::function<std::optional<ir::Kernel>(const GivenGenerics&, Diagnostics&)>;

// Finds values for the `auto` parameters that are not `fixed`. The kernel that it gives suits large
// launches on any GPU, and has the others as its candidates if they are wanted.
std::optional<ir::Kernel> check_with_auto_sizes(
    const Definition& kernel, const std::function<bool(std::string_view)>& is_fixed,
    bool wants_candidates, const KernelChecker& check, Diagnostics& diagnostics);

}  // namespace tile::check
