#pragma once

#include <cstdint>
#include <string_view>

namespace tile {

// FNV-1a. Unlike std::hash it is the same in every build, so it can be written to files.
inline uint64_t checksum(std::string_view bytes) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const char byte : bytes) hash = (hash ^ static_cast<uint8_t>(byte)) * 0x100000001b3;
  return hash;
}

}  // namespace tile
