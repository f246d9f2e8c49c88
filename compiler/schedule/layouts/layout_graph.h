// The constraints on a kernel's layouts.
//
// Tiles that meet element by element, in arithmetic or where control joins, form a group with one
// layout. Ops that change shape link two groups: a layout on one side has a counterpart on the
// other in which no element changes thread.
#pragma once

#include <unordered_map>

#include "compiler/ir/ir.h"

namespace tile {

// `weight` is how often something runs, guessed from the loops around it.
struct WeightedOp {
  ir::Op* op;
  double weight;
};

struct LayoutGroup {
  ir::Values values;
  std::optional<Layout> layout;
  bool stated = false;
  std::vector<WeightedOp> anchors;  // Accesses to tensors and stages, reductions and scans.
  double elementwise = 0;           // The weight of its elementwise ops.
  std::vector<size_t> links;

  const Shape& shape() const { return values.front()->type.shape; }
};

struct LayoutLink {
  const ir::Op* op;
  double weight;
  // The source decides: a Broadcast's result, and any other op's operand.
  const ir::Value* source;
  const ir::Value* derived;

  std::optional<Layout> derive(const Layout& source_layout) const;
  std::optional<Layout> invert(const Layout& derived_layout) const;
};

class LayoutGraph {
 public:
  explicit LayoutGraph(ir::Kernel& kernel);

  LayoutGroup& group_of(const ir::Value* value) { return groups[index_of(value)]; }

  std::vector<LayoutGroup> groups;  // Those that were merged into others have no values.
  std::vector<LayoutLink> links;

 private:
  size_t index_of(const ir::Value* value) const { return indices_.at(value); }
  void add(ir::Value* value);
  void join(const ir::Value* a, const ir::Value* b);
  void visit(ir::Region& region, double weight);
  void visit(ir::Op& op, double weight);

  std::unordered_map<const ir::Value*, size_t> indices_;
};

// A use of a tile that must be in the same layout as another value.
struct LayoutTie {
  ir::Value** use;
  const ir::Value* like;
  ir::Region* yielded_by;  // Null for an operand.
};

std::vector<LayoutTie> ties_of(ir::Op& op);

bool moves_through_stage(const ir::Op& op);

}  // namespace tile
