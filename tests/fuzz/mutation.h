#pragma once

#include <random>
#include <string>

extern "C" size_t LLVMFuzzerMutate(char* data, size_t size, size_t room);

namespace tile {

using Dice = std::minstd_rand;

const auto& pick(const auto& choices, Dice& dice) { return choices[dice() % choices.size()]; }

// Two times in three by `change`, which knows the format, and else by libFuzzer's own ways.
size_t mutate(char* data, size_t size, size_t room, unsigned seed, const auto& change) {
  if (seed % 3 == 0) return LLVMFuzzerMutate(data, size, room);
  Dice dice(seed);
  return change(std::string(data, size), dice).copy(data, room);
}

}  // namespace tile
