#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>
#include <vector>

#include "compiler/diagnostics/diagnostic.h"

namespace tile::check {

// throw error("name", span, "...{}...", x).note("a likely fix");
template <typename... Arguments>
CompileError error(std::string name, Span span, fmt::format_string<Arguments...> message,
                   Arguments&&... arguments) {
  return {std::move(name), span, fmt::format(message, std::forward<Arguments>(arguments)...)};
}

// The statement depends on a mistake that has been reported, so it has nothing new to say.
struct AlreadyReported {};

// An error after which checking more would take long and tell nothing.
struct LimitReached {
  CompileError error;
};

// "1 axis", "2 axes".
std::string count_of(size_t count, std::string_view one, std::string_view many = {});

// Adds "did you mean" if a candidate is close, and says whether it did.
bool suggest(CompileError& failure, std::string_view name,
             const std::vector<std::string_view>& candidates);

// What Tile says instead of a name from Triton, Warp, CUDA or Python, or nothing.
std::string_view advice_for_foreign_name(std::string_view name);

}  // namespace tile::check
