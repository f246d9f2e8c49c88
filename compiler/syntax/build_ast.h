#pragma once

#include "compiler/syntax/ast.h"
#include "compiler/syntax/tokens.h"

namespace tile::syntax {

// The tree of a `file` or `entry` that parsed without errors. Throws CompileError for a literal
// that cannot be read and for a chain beyond kMaxChain.
ast::File build_ast(Span part, antlr4::ParserRuleContext* tree);

}  // namespace tile::syntax
