// Byte strings on disk, by their digests. Nothing here fails: what cannot be read is missing, and
// what cannot be written is dropped.
//
// An entry is renamed into place and carries a checksum, so processes need no lock. Each of 16
// subfolders keeps to its share of the limit, so making room reads only a small part of the cache.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace tile {

class CacheFolder {
 public:
  CacheFolder(std::filesystem::path path, uint64_t most_bytes)
      : path_(std::move(path)), most_bytes_(most_bytes) {}
  // Nothing if the user has turned it off, or has no home. A bad setting throws a UserError.
  static std::optional<CacheFolder> of_user();

  // A digest is hexadecimal.
  std::optional<std::string> find(const std::string& digest) const;
  // The entries that were used longest ago make room.
  void add(const std::string& digest, std::string_view contents) const;

 private:
  std::filesystem::path path_of(const std::string& digest) const;

  std::filesystem::path path_;
  uint64_t most_bytes_;
};

}  // namespace tile
