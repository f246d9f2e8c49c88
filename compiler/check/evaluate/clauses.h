// The clauses of a `fn`.
#pragma once

#include "compiler/syntax/ast.h"

namespace tile::check {

// Null if it has none.
const ast::Clause* find_clause(const ast::Function& function, std::string_view name);

// Throws at one that a `fn` cannot have.
void check_clauses(const ast::Function& function);

}  // namespace tile::check
