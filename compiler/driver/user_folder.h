#pragma once

#include <cstdlib>
#include <filesystem>

namespace tile {

// The folder that an XDG variable names, or else `in_home` under HOME. It is of no use unless it is
// absolute.
inline std::filesystem::path user_folder(const char* variable, const char* in_home) {
  const auto named_by = [](const char* name) {
    const char* value = std::getenv(name);
    return std::filesystem::path(value ? value : "");
  };
  const std::filesystem::path own = named_by(variable);
  return own.is_absolute() ? own : named_by("HOME") / in_home;
}

}  // namespace tile
