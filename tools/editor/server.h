#pragma once

#include <string>
#include <vector>

namespace tile {

// Speaks the Language Server Protocol on the process's standard streams, until the editor ends it.
// Gives an ExitStatus.
int serve_editor(const std::vector<std::string>& include_folders);

}  // namespace tile
