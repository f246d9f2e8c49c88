#include "compiler/schedule/layouts/layout_graph.h"

#include <algorithm>

#include "compiler/ir/query.h"
#include "compiler/layout/rounding.h"

namespace tile {
namespace {

using namespace ir;

constexpr double kIterationsGuessed = 8;

Axes differing_axes(const Shape& a, const Shape& b) {
  Axes axes;
  for (size_t axis = 0; axis < a.size(); ++axis) {
    if (a[axis] != b[axis]) axes.push_back(static_cast<int>(axis));
  }
  return axes;
}

// The same threads at the same coordinates, with as many items as `shape` needs.
Layout resize(const Layout& layout, const Shape& shape) {
  std::vector<Digit> digits;
  int64_t items = 1;
  Shape covered(shape.size(), 1);
  const auto add_items = [&](int axis, int64_t size) {
    digits.push_back({Owner::Item, size, items, axis, covered[axis]});
    items *= size;
    covered[axis] *= size;
  };
  for (const Digit& digit : layout.digits()) {
    const int64_t needed = digit.axis < 0 ? 1 : ceil_div(shape[digit.axis], covered[digit.axis]);
    if (digit.owner == Owner::Item) {
      add_items(digit.axis, std::min(digit.size, needed));
    } else if (needed == 1) {
      digits.push_back({Owner::Thread, digit.size, digit.stride});
    } else {
      digits.push_back(digit);
      covered[digit.axis] *= digit.size;
    }
  }
  for (int axis = 0; axis < layout.rank(); ++axis)
    add_items(axis, ceil_div(shape[axis], covered[axis]));
  return {layout.rank(), digits};
}

// The tile in whose layout an op that works element by element runs.
const Value* leading_tile(const Op& op) {
  if (is_access(op)) return AccessOp(op).value();
  switch (op.kind) {
    case OpKind::Compute:
    case OpKind::Gather:
    case OpKind::Scan:
    case OpKind::ReadStage:
      return op.result();
    case OpKind::Map:
      return op.results.empty() ? source_of(op) : op.result();
    case OpKind::Reduce:
    case OpKind::Scatter:
    case OpKind::WriteStage:
      return source_of(op);
    default:
      return nullptr;
  }
}

}  // namespace

std::optional<Layout> LayoutLink::derive(const Layout& source_layout) const {
  const Shape& from = source->type.shape;
  const Shape& to = derived->type.shape;
  switch (op->kind) {
    case OpKind::Broadcast:
      return collapse(source_layout, differing_axes(from, to));
    case OpKind::Reduce:
      return collapse(source_layout, op->get<Reduction>().axes);
    case OpKind::Permute:
      return permute(source_layout, op->get<Axes>());
    case OpKind::Reshape:
      return reshape_tile(source_layout, from, to);
    case OpKind::Slice:
      return resize(source_layout, to);
    default:
      return source_layout;
  }
}

std::optional<Layout> LayoutLink::invert(const Layout& derived_layout) const {
  switch (op->kind) {
    case OpKind::Broadcast:
    case OpKind::Reduce:
    case OpKind::Slice:
      return resize(derived_layout, source->type.shape);
    case OpKind::Permute: {
      const auto& order = op->get<Axes>();
      Axes inverse(order.size());
      for (size_t axis = 0; axis < order.size(); ++axis)
        inverse[order[axis]] = static_cast<int>(axis);
      return permute(derived_layout, inverse);
    }
    case OpKind::Reshape:
      return reshape_tile(derived_layout, derived->type.shape, source->type.shape);
    default:
      return derived_layout;
  }
}

bool moves_through_stage(const Op& op) {
  return op.kind == OpKind::ReadStage || op.kind == OpKind::WriteStage;
}

std::vector<LayoutTie> ties_of(Op& op) {
  std::vector<LayoutTie> ties;
  const auto tie = [&](Value*& use, const Value* like, Region* region) {
    if (use->type.is_tile()) ties.push_back({&use, like, region});
  };
  if (const Value* leader = leading_tile(op)) {
    for (Value*& operand : std::span(op.operands).subspan(op.kind == OpKind::Gather ? 1 : 0)) {
      tie(operand, leader, nullptr);
    }
  }
  for (size_t i = 0; i < op.results.size(); ++i) {
    if (op.kind == OpKind::If) {
      for (Region& region : op.regions) tie(region.yields[i], op.results[i], &region);
    } else if (is_loop(op)) {
      tie(LoopOp(op).next()[i], op.results[i], op.regions.data());
      tie(LoopOp(op).initial()[i], op.results[i], nullptr);
    }
  }
  return ties;
}

LayoutGraph::LayoutGraph(Kernel& kernel) {
  visit(kernel.body, 1);
  for (size_t i = 0; i < links.size(); ++i) {
    group_of(links[i].source).links.push_back(i);
    if (index_of(links[i].derived) != index_of(links[i].source))
      group_of(links[i].derived).links.push_back(i);
  }
}

void LayoutGraph::add(Value* value) {
  if (!value->type.is_tile()) return;
  indices_[value] = groups.size();
  groups.push_back({{value}, value->layout, value->layout.has_value()});
}

// Groups with different stated layouts stay apart, and the tie between them becomes an exchange.
void LayoutGraph::join(const Value* a, const Value* b) {
  size_t kept = index_of(a);
  size_t merged = index_of(b);
  if (groups[kept].values.size() < groups[merged].values.size()) std::swap(kept, merged);
  LayoutGroup& into = groups[kept];
  LayoutGroup& from = groups[merged];
  if (kept == merged || (into.stated && from.stated && into.layout != from.layout)) return;
  for (Value* value : from.values) indices_[value] = kept;
  into.values.insert(into.values.end(), from.values.begin(), from.values.end());
  into.anchors.insert(into.anchors.end(), from.anchors.begin(), from.anchors.end());
  into.elementwise += from.elementwise;
  if (from.stated) into.layout = from.layout;
  into.stated |= from.stated;
  from = {};
}

void LayoutGraph::visit(Region& region, double weight) {
  for (Op& op : region.ops) visit(op, weight);
}

void LayoutGraph::visit(Op& op, double weight) {
  for (size_t i = 0; i < op.results.size(); ++i) {
    add(op.results[i]);
    if (!op.results[i]->type.is_tile()) continue;
    if (is_loop(op)) {
      add(LoopOp(op).carried()[i]);
      join(op.results[i], LoopOp(op).carried()[i]);
    } else if (op.kind != OpKind::If) {
      join(op.results[i], op.result());
    }
  }
  for (Region& region : op.regions)
    visit(region, is_loop(op) ? weight * kIterationsGuessed : weight);
  if (!involves_tiles(op)) return;
  for (const LayoutTie& tie : ties_of(op)) join(*tie.use, tie.like);
  if (is_access(op) || moves_through_stage(op) || op.kind == OpKind::Reduce ||
      op.kind == OpKind::Scan) {
    group_of(leading_tile(op)).anchors.push_back({&op, weight});
  } else if (const Value* leader = leading_tile(op)) {
    const size_t ops = op.regions.empty() ? 1 : op.regions[0].ops.size();
    group_of(leader).elementwise += weight * static_cast<double>(ops);
  }
  switch (op.kind) {
    case OpKind::Broadcast:
      links.push_back({&op, weight, op.result(), source_of(op)});
      break;
    case OpKind::Reduce:
    case OpKind::Permute:
    case OpKind::Reshape:
    case OpKind::Exchange:
    case OpKind::Slice:
    case OpKind::Flip:
      if (op.result()->type.is_tile()) links.push_back({&op, weight, source_of(op), op.result()});
      break;
    default:
      break;
  }
}

}  // namespace tile
