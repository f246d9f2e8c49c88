#pragma once

#include <map>
#include <memory>
#include <string_view>
#include <vector>

#include "compiler/syntax/ast.h"

namespace tile::check {

class Value;
struct Module;

struct Definition {
  const ast::Function* function = nullptr;
  const Module* module = nullptr;
  bool operator==(const Definition&) const = default;
};

// What a name outside any function stands for: a constant, or the overloads of a `fn`.
struct Symbol {
  Span span;
  const ast::Constant* constant = nullptr;
  const Module* module = nullptr;
  std::vector<Definition> overloads;
  Span rival;  // Where another imported file gives the name another meaning.
  std::shared_ptr<const Value> value;  // Of a REPL entry's `const`, which is a statement.
};

using Symbols = std::map<std::string_view, Symbol>;

// A file. A part of the standard library reports its errors at the user's call, and can use the
// private names, which start with `_`.
struct Module {
  bool is_library = false;
  std::string_view text;
  ast::File tree;
  std::vector<const Module*> imports;
  Symbols own;
  Symbols visible;  // Its own, then its imports', then theirs. The prelude comes after them all.
  Symbols own_kernels = {};  // Pipelines too.
  Symbols visible_kernels = {};
};

inline bool is_private(std::string_view name) { return name.starts_with('_'); }

}  // namespace tile::check
