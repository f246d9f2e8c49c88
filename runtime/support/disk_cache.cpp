#include "runtime/support/disk_cache.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "runtime/support/checksum.h"
#include "runtime/support/files.h"

namespace tile {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kExtension = ".tile-cache";

std::string heading(std::string_view key, std::string_view value) {
  return fmt::format("{:016x} {:016x}\n{}", checksum(value), key.size(), key);
}

const char* setting(const char* name) {
  const char* value = std::getenv(name);
  return value && *value ? value : nullptr;
}

}  // namespace

DiskCache DiskCache::for_user() {
  if (const char* folder = setting("TILE_CACHE_DIR")) return DiskCache(folder);
  if (const char* folder = setting("XDG_CACHE_HOME")) return DiskCache(fs::path(folder) / "tile");
  if (const char* home = setting("HOME")) return DiskCache(fs::path(home) / ".cache/tile");
  return DiskCache("");
}

fs::path DiskCache::path_of(std::string_view key) const {
  return folder_ / fmt::format("{:016x}{}", checksum(key), kExtension);
}

std::optional<std::string> DiskCache::find(std::string_view key) const try {
  if (folder_.empty()) return {};
  const std::string entry = read_file(path_of(key));
  std::string value = entry.substr(std::min(heading(key, "").size(), entry.size()));
  if (!entry.starts_with(heading(key, value))) return {};
  std::error_code ignored;
  fs::last_write_time(path_of(key), fs::file_time_type::clock::now(), ignored);
  return value;
} catch (const std::runtime_error&) {
  return {};
}

void DiskCache::store(std::string_view key, std::string_view value) const try {
  fs::create_directories(folder_);
  write_file(path_of(key), heading(key, value).append(value));
  trim();
} catch (const std::runtime_error&) {
  return;  // The caller has its value; only later runs are slower.
}

void DiskCache::trim() const {
  std::vector<std::pair<fs::file_time_type, fs::directory_entry>> entries;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_)) {
    if (entry.path().extension() == kExtension)
      entries.emplace_back(entry.last_write_time(), entry);
  }
  std::ranges::sort(entries, std::greater());
  uint64_t bytes = 0;
  for (const auto& [time, entry] : entries) {
    bytes += entry.file_size();
    if (bytes > most_bytes_) fs::remove(entry);
  }
}

}  // namespace tile
