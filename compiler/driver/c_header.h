// The C99 header that goes with an object.
#pragma once

#include "runtime/abi/manifest.h"

namespace tile {

// Any text as part of an identifier: "my-ops" gives "my_ops". No `_` ends it or follows another, so
// that `__` can part it from a kernel's name.
std::string c_module_name(std::string_view text);

// Kernel K of module M is the function tile_M__K, and `symbol` is the object's image.
std::string c_header(const std::string& module, const std::string& symbol,
                     const Manifest& manifest);

// A header's name follows from its object's, and may be that of one that the user wrote.
void check_may_replace_header(const std::string& path);

}  // namespace tile
