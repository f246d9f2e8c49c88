// The manifest travels as the last line of a PTX file:
//
//   // tile-manifest VERSION CHECKSUM JSON
//
// The JSON is ASCII on one line, so no text from a user's program can end the comment. The checksum
// covers only the JSON: the code may be edited by hand.
#pragma once

#include <string>
#include <string_view>

#include "runtime/abi/manifest.h"

namespace tile {

std::string manifest_comment(const Manifest& manifest);

// Throws a UserError that names `file` if the manifest is missing, damaged or of a later version.
Manifest manifest_of_ptx(std::string_view ptx, std::string_view file);

}  // namespace tile
