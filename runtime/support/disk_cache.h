#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace tile {

// Strings by key, shared between processes. An entry holds its whole key and a checksum, so a
// collision or a damaged file is only a miss. A folder that cannot be written caches nothing.
class DiskCache {
 public:
  // Past `most_bytes`, the entries that were used longest ago go.
  explicit DiskCache(std::filesystem::path folder, uint64_t most_bytes = uint64_t{256} << 20)
      : folder_(std::move(folder)), most_bytes_(most_bytes) {}

  // In $TILE_CACHE_DIR, else $XDG_CACHE_HOME/tile, else ~/.cache/tile.
  static DiskCache for_user();

  std::optional<std::string> find(std::string_view key) const;
  void store(std::string_view key, std::string_view value) const;

 private:
  std::filesystem::path path_of(std::string_view key) const;
  void trim() const;

  std::filesystem::path folder_;
  uint64_t most_bytes_;
};

}  // namespace tile
