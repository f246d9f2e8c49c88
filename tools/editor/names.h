// What the names in a document mean. Declarations come from its tree and uses from its tokens, so a
// name in a broken statement is found too.
#pragma once

#include <deque>
#include <set>
#include <tuple>

#include "tools/editor/document.h"
#include "tools/reference/topics.h"

namespace tile {

class Names {
 public:
  explicit Names(const Document& document);
  Names(const Names&) = delete;

  // The place among the tokens of the name that the cursor is in, or at the end of.
  std::optional<size_t> name_at(uint32_t offset) const;
  // Its declaration, or a function's overloads. Nothing for a field or an argument's name.
  std::vector<Topic> meanings(size_t token) const;
  // The tokens that mean this, its declaration included.
  std::vector<Span> uses_of(std::string_view name, const Topic& topic) const;
  // The values that it took there, or else at the nearest of its other uses.
  std::span<const Sighting> sightings(size_t token) const;

  // All that can be named there, nearest first. One may hide a later one.
  std::vector<Topic> visible_at(uint32_t offset, bool to_launch) const;

 private:
  struct Local {
    Span name;
    uint32_t begin;  // Where it is visible.
    uint32_t end;
  };

  // The file's declaration that has it, its name, and where it starts to be visible.
  using Key = std::tuple<uint32_t, std::string_view, uint32_t>;

  Key key_of(std::string_view name, uint32_t offset) const;
  void add(Span name, uint32_t begin, uint32_t end);
  void declare(const ast::Function& function, Span extent);
  void declare(const ast::Block& block);
  void declare(const ast::Pattern& pattern, uint32_t begin, uint32_t end);
  void declare_sizes(const ast::Type& type, Span extent);
  bool is_no_reference(size_t token) const;
  std::vector<const Local*> locals_at(uint32_t offset) const;
  const Local* nearest_local(Span name, bool is_called) const;
  // Those of one name, or all if it is empty.
  std::vector<Topic> globals(std::string_view name, bool kernels) const;

  const Document& document_;
  std::deque<Local> locals_;
  std::multimap<Key, const Local*, std::greater<>> by_key_;  // Nearest first.
  std::map<uint32_t, const Local*> by_offset_;               // Of their names.
  std::set<uint32_t> declarations_{0};  // The offsets of functions' and constants' names.
  std::set<uint32_t> labels_;           // The offsets of clauses' names.
};

}  // namespace tile
