// The text of an `asm` clause takes one line of PTX, which says where it was written:
//
//   { tanh.approx.f32 %r2, %r1; } // asm at kernel.tile:3:21
//
// So whoever has the PTX can blame the clause for what an assembler says of that line.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tile {

// The comment. It has only characters that mean nothing to LLVM or to an assembler.
std::string assembly_mark(std::string_view location);

struct AssemblyFault {
  std::string location;  // As its mark has it.
  std::string message;

  bool operator==(const AssemblyFault&) const = default;
};

// The errors in the log of `ptxas`, or of the driver, that are about marked lines. Each comes once.
std::vector<AssemblyFault> assembly_faults(std::string_view ptx, std::string_view log);

}  // namespace tile
