// What the code generator must know of each instruction set.
#pragma once

#include <string>

#include "compiler/lower/primitives.h"
#include "runtime/cpu/instruction_sets.h"

namespace tile {

struct CpuLevel {
  const char* name;  // LLVM's.
  lower::VectorRegisters registers;
};

inline CpuLevel level_of(InstructionSet set) {
  constexpr std::array kLevels{CpuLevel{"x86-64", {16, 16}}, CpuLevel{"x86-64-v3", {16, 32}},
                               CpuLevel{"x86-64-v4", {32, 64}}};
  return kLevels[static_cast<size_t>(set)];
}

// Of an object's copy of an entry, beside the one for SSE2.
inline std::string symbol_of_copy(const std::string& symbol, InstructionSet set) {
  return symbol + "." + level_of(set).name;
}

}  // namespace tile
