// Maps of values are sorted by address, which differs from run to run. Code that is written from
// one must take its keys in the program's order, so that a source always compiles to the same
// bytes.
#pragma once

#include <algorithm>
#include <map>

#include "compiler/ir/nesting.h"

namespace tile {

// Null comes first.
template <class T>
std::vector<const ir::Value*> keys_in_order(const ir::Nesting& nesting,
                                            const std::map<const ir::Value*, T>& map) {
  std::vector<const ir::Value*> keys;
  for (const auto& entry : map) keys.push_back(entry.first);
  std::ranges::sort(keys, {}, [&](const ir::Value* key) -> std::pair<int, std::ptrdiff_t> {
    if (key == nullptr) return {-1, 0};
    const ir::Op& op = key->definition != nullptr ? *key->definition : *nesting.of(key).owner;
    const ir::Values& peers = key->definition != nullptr ? op.results : op.regions[0].arguments;
    return {nesting.of(op).first, std::ranges::find(peers, key) - peers.begin()};
  });
  return keys;
}

}  // namespace tile
