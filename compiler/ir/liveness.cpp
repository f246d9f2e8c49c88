#include "compiler/ir/liveness.h"

#include <algorithm>

#include "compiler/ir/query.h"

namespace tile::ir {

Liveness::Liveness(const Region& body, std::function<bool(const Op&)> skip)
    : skip_(std::move(skip)) {
  walk(body, [&](const Op& op) {
    for (const Region& region : op.regions) {
      for (const Op& inner : region.ops) parents_[&inner] = &op;
      for (const Value* argument : region.arguments) argument_owners_[argument] = &op;
    }
  });
}

void Liveness::keep(const Op& root) {
  mark(root);
  finish();
}

void Liveness::keep(const Value* root) {
  mark(root);
  finish();
}

bool Liveness::needs_result(const Op& op, size_t index) const {
  return is_live(op.results[index]) ||
         (is_loop(op) &&
          is_live(std::span(op.regions[0].arguments).last(op.results.size())[index]));
}

void Liveness::mark(const Value* value) {
  if (values_.insert(value).second) pending_.push_back(value);
}

void Liveness::finish() {
  while (!pending_.empty()) {
    const Value* value = pending_.back();
    pending_.pop_back();
    mark_sources(value);
  }
}

// An If's results and a loop's carried values live one by one; all else lives with its op.
void Liveness::mark(const Op& op) {
  if (!ops_.insert(&op).second) return;
  const size_t carried = is_loop(op) ? op.results.size() : 0;
  for (size_t i = 0; i < op.operands.size() - carried; ++i) mark(op.operands[i]);
  if (op.kind != OpKind::If) {
    for (const Region& region : op.regions) {
      for (size_t i = 0; i < region.yields.size() - carried; ++i) mark(region.yields[i]);
    }
  }
  for (auto parent = parents_.find(&op); parent != parents_.end();
       parent = parents_.find(parent->second)) {
    if (!skip_ || !skip_(*parent->second)) return mark(*parent->second);
  }
}

void Liveness::mark_sources(const Value* value) {
  const bool is_result = value->definition != nullptr;
  const Op& op = is_result ? *value->definition : *argument_owners_.at(value);
  mark(op);
  if (op.kind != OpKind::If && !is_loop(op)) return;
  const Values& peers = is_result ? op.results : op.regions[0].arguments;
  // Carried values come last in every list, so counting from the end lines them up.
  const size_t from_end = peers.end() - std::ranges::find(peers, value);
  if (from_end > op.results.size()) return;
  const auto at = [&](const Values& values) { return values[values.size() - from_end]; };
  for (const Region& region : op.regions) mark(at(region.yields));
  if (is_loop(op)) mark(at(op.operands));
}

}  // namespace tile::ir
