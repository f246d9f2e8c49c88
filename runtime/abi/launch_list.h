// The one parameter of an entry that runs many launches at once, in 64-bit words.
//
// First comes a word for each of Entry::list_length launches: the number of its first block. Past
// the last launch that is kNoLaunch. Then come each launch's arguments in turn, a word for each.
#pragma once

#include <cstdint>

namespace tile {

constexpr uint64_t kNoLaunch = UINT32_MAX;
constexpr int kLongestList = 128;

}  // namespace tile
