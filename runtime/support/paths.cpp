#include "runtime/support/paths.h"

#include <algorithm>
#include <cctype>
#include <cstdlib>

namespace tile {
namespace {

namespace fs = std::filesystem;

constexpr int kMostLinks = 40;  // As in Linux, which reports a loop when the path is opened.

// Its links, such as /proc/self/fd/1, stand for an open file and not for the name that they hold.
bool is_in_proc(const fs::path& path) { return path.native().starts_with("/proc/"); }

}  // namespace

bool has_extension(std::string_view path, std::string_view extension) {
  const auto lower = [](unsigned char letter) { return static_cast<char>(std::tolower(letter)); };
  return path.size() >= extension.size() &&
         std::ranges::equal(path.substr(path.size() - extension.size()), extension, {}, lower);
}

std::string with_home_expanded(std::string_view path) {
  const char* home = std::getenv("HOME");
  return home && path.starts_with("~/") ? home + std::string(path.substr(1)) : std::string(path);
}

fs::path resolve_links(const std::string& path) {
  std::error_code error;
  fs::path place = fs::absolute(path, error);
  for (int links = 0; links < kMostLinks; ++links) {
    const fs::path folder = fs::canonical(place.parent_path(), error);
    if (error) break;
    place = folder / place.filename();
    const fs::path target = fs::read_symlink(place, error);
    if (error || is_in_proc(place)) break;
    place = folder / target;
  }
  return place;
}

bool is_stream(const std::string& path) {
  std::error_code missing;
  return fs::is_other(path, missing) || is_in_proc(resolve_links(path));
}

}  // namespace tile
