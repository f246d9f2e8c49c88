// What is known of a name from its declaration and the comment above it:
//
//   /// x, or 0 where x is negative.
//   /// >>> relu([-1, 2])
//   /// [0 2]
//   fn relu(x) { ... }
//
// A builtin has its parameters in its table, and such a comment in stdlib/builtins.tile.
#pragma once

#include <string>
#include <vector>

#include "compiler/syntax/ast.h"

namespace tile {

struct Signature {
  struct Parameter {
    std::string name;
    size_t begin = 0;  // In the text.
    size_t end = 0;
    bool is_positional = true;  // Those that are not, from the `<...>`, come last.
  };

  std::string text;
  std::vector<Parameter> parameters;
};

struct Topic {
  std::vector<std::string> names;  // Builtins that are alike share a topic.
  Span place;
  std::vector<Signature> signatures = {};  // One for each name, or none if they cannot be called.
  std::string module = {};                 // The library's module that has it, if one does.
  std::string meaning = {};
  std::string example = {};  // A session of the REPL.
};

Topic topic_of(const ast::Function& function);
Topic topic_of(const ast::Constant& constant);

// Every public name of the builtins, the prelude and the modules, even one that lacks its comment.
const std::vector<Topic>& library_topics();

// Whether it is embedded in the compiler.
bool is_in_library(const SourceFile& source);

}  // namespace tile
