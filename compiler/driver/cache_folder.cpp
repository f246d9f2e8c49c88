#include "compiler/driver/cache_folder.h"

#include <fmt/format.h>
#include <llvm/ADT/StringRef.h>

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "compiler/driver/user_folder.h"
#include "runtime/support/checksum.h"
#include "runtime/support/files.h"
#include "runtime/support/user_error.h"

namespace tile {
namespace {

namespace fs = std::filesystem;

constexpr int kVersion = 1;
constexpr uint32_t kDefaultMegabytes = 256;
constexpr uint64_t kSubfolders = 16;

std::string first_line(const std::string& digest, std::string_view contents) {
  return fmt::format("tile-cache {} {} {:016x}\n", kVersion, digest, checksum(contents));
}

// What a killed writer left behind grows old, and goes like any entry.
void make_room(const fs::path& folder, uint64_t most_bytes) {
  std::vector<std::tuple<fs::file_time_type, uint64_t, fs::path>> files;
  for (const fs::directory_entry& file : fs::directory_iterator(folder)) {
    std::error_code gone;
    const fs::file_time_type used = file.last_write_time(gone);
    const uint64_t bytes = gone ? 0 : file.file_size(gone);
    if (!gone) files.emplace_back(used, bytes, file.path());
  }
  std::ranges::sort(files, std::greater());
  uint64_t total = 0;
  for (const auto& [used, bytes, path] : files) {
    total += bytes;
    if (total > most_bytes) fs::remove(path);
  }
}

}  // namespace

std::optional<CacheFolder> CacheFolder::of_user() {
  uint32_t megabytes = kDefaultMegabytes;
  const char* limit = std::getenv("TILE_CACHE_MB");
  if (limit && *limit && llvm::StringRef(limit).getAsInteger(10, megabytes)) {
    throw UserError(fmt::format("TILE_CACHE_MB is a whole number, or 0 for none, not `{}`", limit));
  }
  const fs::path caches = user_folder("XDG_CACHE_HOME", ".cache");
  if (megabytes == 0 || !caches.is_absolute()) return std::nullopt;
  return CacheFolder(caches / "tile", uint64_t{megabytes} << 20);
}

fs::path CacheFolder::path_of(const std::string& digest) const {
  return path_ / digest.substr(0, 1) / digest;
}

std::optional<std::string> CacheFolder::find(const std::string& digest) const try {
  const fs::path path = path_of(digest);
  const std::string file = read_file(path);
  std::string contents = file.substr(file.find('\n') + 1);
  if (!file.starts_with(first_line(digest, contents))) return std::nullopt;
  std::error_code read_only;
  fs::last_write_time(path, fs::file_time_type::clock::now(), read_only);
  return contents;
} catch (const UserError&) {
  return std::nullopt;
}

void CacheFolder::add(const std::string& digest, std::string_view contents) const {
  const fs::path path = path_of(digest);
  const uint64_t share = most_bytes_ / kSubfolders;
  if (contents.size() > share) return;
  try {
    fs::create_directories(path.parent_path());
    write_file(path, first_line(digest, contents).append(contents));
    make_room(path.parent_path(), share);
  } catch (const std::runtime_error&) {
    return;  // The folder is read-only or full.
  }
}

}  // namespace tile
