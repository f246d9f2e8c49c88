// What a path means, as users type it.
#pragma once

#include <filesystem>
#include <string_view>

namespace tile {

// In either case: "A.NPY" has the extension ".npy", which is given in lower case.
bool has_extension(std::string_view path, std::string_view extension);

// Some shells leave "~/" alone after `x=`, and the REPL has no shell.
std::string with_home_expanded(std::string_view path);

// The absolute path that any symbolic links lead to, also if no file is there yet.
std::filesystem::path resolve_links(const std::string& path);

// Whether it is a pipe, a device, or a file that the process has open, such as /dev/stdout.
bool is_stream(const std::string& path);

}  // namespace tile
