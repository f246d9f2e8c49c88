#pragma once

#include "runtime/abi/manifest.h"

namespace tile {

// Throws std::invalid_argument unless every index in the manifest names something that exists,
// which the interpreter and the launchers then take for granted.
void check_manifest(const Manifest& manifest);

}  // namespace tile
