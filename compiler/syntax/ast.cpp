#include "compiler/syntax/ast.h"

#include <algorithm>
#include <array>

namespace tile::ast {
namespace {

// In the order of Operator, so a binary '-' is found before the unary one.
constexpr std::array<std::string_view, 21> kSpellings = {"||", "&&", "==", "!=", "<",  "<=", ">",
                                                         ">=", "|",  "^",  "&",  "<<", ">>", "+",
                                                         "-",  "*",  "/",  "%",  "-",  "!",  "~"};
static_assert(kSpellings.size() == static_cast<size_t>(Operator::bit_not) + 1);

}  // namespace

std::string_view spelling(Operator op) { return kSpellings[static_cast<size_t>(op)]; }

std::optional<Operator> binary_operator(std::string_view spelling) {
  const auto op =
      static_cast<Operator>(std::ranges::find(kSpellings, spelling) - kSpellings.begin());
  return op < Operator::negate ? std::optional(op) : std::nullopt;
}

}  // namespace tile::ast
