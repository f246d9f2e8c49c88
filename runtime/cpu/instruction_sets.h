// The levels of x86-64 that CPU code is written for.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

namespace tile {

// Each has all of the one before. Objects hold their code in this order, so only ever append.
enum class InstructionSet : uint8_t { Sse2, Avx2, Avx512 };

constexpr std::array kInstructionSets{InstructionSet::Sse2, InstructionSet::Avx2,
                                      InstructionSet::Avx512};

// What TILE_INSTRUCTION_SET names, if this CPU has more than that.
std::optional<InstructionSet> instruction_set_limit();
// That, or else the best that this CPU has.
InstructionSet best_instruction_set();

}  // namespace tile
