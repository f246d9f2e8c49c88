#pragma once

#include "compiler/diagnostics/diagnostic.h"
#include "compiler/syntax/tokens.h"

namespace tile::syntax {

// Puts the parser's failure in plain words, and recognizes the habits of other languages.
Diagnostic explain_syntax_error(Span part, antlr4::Parser& parser,
                                const antlr4::RecognitionException& error);

}  // namespace tile::syntax
