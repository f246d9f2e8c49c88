#pragma once

#include <functional>
#include <set>

#include "compiler/syntax/ast.h"

namespace tile::ast {

// These visit each expression, then those inside it, lambdas' bodies included.
using ExprVisitor = std::function<void(const Expr&)>;
void walk(const Expr& expr, const ExprVisitor& visit);
void walk(const Stmt& statement, const ExprVisitor& visit);
void walk(const Function& function, const ExprVisitor& visit);

// What an Index or a Field is a part of. Null for any other expression.
const Expr* base_of(const Expr& expr);

// The names that it uses where no parameter, binding or loop of its own declares them.
std::set<std::string_view> free_names(const Function& function);

// Visits the statement, then those in its blocks.
void walk_statements(const Stmt& statement, const std::function<void(const Stmt&)>& visit);

}  // namespace tile::ast
