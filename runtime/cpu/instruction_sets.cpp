#include "runtime/cpu/instruction_sets.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <string_view>

#include "runtime/support/user_error.h"

namespace tile {
namespace {

constexpr std::array<std::string_view, kInstructionSets.size()> kNames{"sse2", "avx2", "avx512"};

InstructionSet of_this_cpu() {
  if (__builtin_cpu_supports("x86-64-v4")) return InstructionSet::Avx512;
  return __builtin_cpu_supports("x86-64-v3") ? InstructionSet::Avx2 : InstructionSet::Sse2;
}

}  // namespace

std::optional<InstructionSet> instruction_set_limit() {
  const char* setting = std::getenv("TILE_INSTRUCTION_SET");
  if (!setting || !*setting) return std::nullopt;
  const auto* name = std::ranges::find(kNames, setting);
  if (name == kNames.end())
    throw UserError(fmt::format("TILE_INSTRUCTION_SET is sse2, avx2 or avx512, not `{}`", setting));
  const InstructionSet limit = kInstructionSets[name - kNames.begin()];
  return limit < of_this_cpu() ? std::optional(limit) : std::nullopt;
}

InstructionSet best_instruction_set() { return instruction_set_limit().value_or(of_this_cpu()); }

}  // namespace tile
