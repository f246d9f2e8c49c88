#include "compiler/analysis/backward_slice.h"

#include <algorithm>

#include "compiler/ir/query.h"

namespace tile {

using namespace ir;

void BackwardSlice::add(const Op& root) {
  mark(root);
  finish();
}

void BackwardSlice::add(const Value* root) {
  mark(root);
  finish();
}

bool BackwardSlice::needs_result(const Op& op, size_t index) const {
  return contains(op.results[index]) || (is_loop(op) && contains(LoopOp(op).carried()[index]));
}

void BackwardSlice::mark(const Value* value) {
  if (values_.insert(value).second) pending_.push_back(value);
}

void BackwardSlice::finish() {
  while (!pending_.empty()) {
    const Value* value = pending_.back();
    pending_.pop_back();
    mark_sources(value);
  }
}

// An If's results and a loop's carried values live one by one; all else lives with its op.
void BackwardSlice::mark(const Op& op) {
  if (!ops_.insert(&op).second) return;
  const size_t carried = is_loop(op) ? op.results.size() : 0;
  for (size_t i = 0; i < op.operands.size() - carried; ++i) mark(op.operands[i]);
  if (op.kind != OpKind::If) {
    for (const Region& region : op.regions) {
      for (size_t i = 0; i < region.yields.size() - carried; ++i) mark(region.yields[i]);
    }
  }
  for (const Op* parent = nesting_.of(op).owner; parent; parent = nesting_.of(*parent).owner) {
    if (!skip_ || !skip_(*parent)) return mark(*parent);
  }
}

void BackwardSlice::mark_sources(const Value* value) {
  const bool is_result = value->definition != nullptr;
  const Op& op = is_result ? *value->definition : *nesting_.of(value).owner;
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

std::set<int> grid_axes_in(const BackwardSlice& slice) {
  std::set<int> axes;
  for (const Op* op : slice.ops()) {
    if (op->kind == OpKind::Tid) axes.insert(axis_of(*op));
  }
  return axes;
}

}  // namespace tile
