#pragma once

#include <string>

#include "compiler/syntax/ast.h"

namespace tile {

// The tree as S-expressions, one statement a line: `let y = a * x + 1;` is (let y (+ (* a x) 1)).
std::string print_ast(const ast::File& file);

}  // namespace tile
