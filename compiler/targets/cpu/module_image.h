// Turns a module of CPU code into the object of runtime/abi/module_image.h.
#pragma once

#include <llvm/IR/Module.h>

#include "compiler/targets/generate.h"

namespace tile {

// The image becomes the only symbol that the module defines for the linker.
void add_module_image(llvm::Module& module, const ImageRequest& image, const Manifest& manifest);

// A helper that the table lacks would otherwise be found by the user's linker, or not at all.
void check_undefined_symbols(std::string_view object);

}  // namespace tile
