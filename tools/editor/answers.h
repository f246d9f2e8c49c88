// What an editor shows for a place in a document, apart from the protocol that carries it.
#pragma once

#include "tools/editor/names.h"

namespace tile {

// Markdown, or nothing if there is nothing to say.
std::string hover_text(Document& document, uint32_t offset);

struct Completion {
  enum class Kind : uint8_t { Variable, Function, Field, Module, Keyword };
  std::string name;
  Kind kind;
  std::string detail = {};
  std::string markdown = {};
};

// Nearest first. The editor keeps those that match what has been typed.
std::vector<Completion> completions(const Document& document, uint32_t offset);

// The innermost call whose arguments hold the cursor.
struct OpenCall {
  std::vector<Topic> overloads;
  size_t position = 0;    // Of the argument that the cursor is in,
  std::string_view name;  // and its name, if it has one.
};

std::optional<OpenCall> call_around(const Document& document, uint32_t offset);

}  // namespace tile
