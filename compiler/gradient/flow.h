// Which values follow from which, by data alone. Comparing, rounding, indexing and `detach` end a
// flow. A float's bits do not, so that a gradient that would pass through integers is noticed.
#pragma once

#include <unordered_set>

#include "compiler/ir/builder.h"

namespace tile::gradient {

using namespace ir;

class Flow {
 public:
  // A value, or a buffer.
  using Node = std::variant<const Value*, int>;
  using Nodes = std::unordered_set<Node>;

  explicit Flow(const Kernel& kernel);

  Nodes reached_from(const Nodes& sources) const { return closure(forward_, sources); }
  // Those that flow straight into it.
  Nodes sources_of(const Node& node) const;
  // Those on a way from a source to a sink.
  Nodes between(const Nodes& sources, const Nodes& sinks) const;

 private:
  using Edges = std::unordered_multimap<Node, Node>;

  static Nodes closure(const Edges& edges, Nodes reached);
  void link(Node from, Node to);
  void link_each(std::span<Value* const> from, std::span<Value* const> to);
  void link_all(std::span<Value* const> from, std::span<Value* const> to);
  void add(const Op& op);
  void add_launch(const Kernel& pipeline, const Op& op);
  void add_compute(const Op& op);
  void add_access(const Op& op);
  void add_regions(const Op& op);

  // For each launched kernel, which parameters flow into which.
  std::unordered_map<const Kernel*, std::vector<std::pair<int, int>>> callees_;
  Edges forward_;
  Edges backward_;
};

// Where a parameter's value enters the kernel.
Flow::Nodes nodes_of(const Kernel& kernel, int parameter);

}  // namespace tile::gradient
