#include "compiler/gradient/flow.h"

#include "compiler/transform/pipeline_builder.h"

namespace tile::gradient {
namespace {

std::vector<std::pair<int, int>> flows_through(const Kernel& kernel) {
  const Flow flow(kernel);
  const std::vector<Parameter>& parameters = kernel.parameters;
  std::vector<std::pair<int, int>> flows;
  for (int from = 0; from < std::ssize(parameters); ++from) {
    if (parameters[from].permission == Permission::Out) continue;
    const Flow::Nodes reached = flow.reached_from(nodes_of(kernel, from));
    for (int to = 0; to < std::ssize(parameters); ++to) {
      const bool by_hand =
          kernel.adjoint && is_float(parameters[from].type) && is_float(parameters[to].type);
      if (parameters[to].permission != Permission::Read &&
          (by_hand || reached.contains(buffer_of_parameter(kernel, to))))
        flows.emplace_back(from, to);
    }
  }
  return flows;
}

}  // namespace

Flow::Flow(const Kernel& kernel) {
  walk(kernel.body,
       [&](const Op& op) { op.kind == OpKind::Launch ? add_launch(kernel, op) : add(op); });
}

Flow::Nodes Flow::closure(const Edges& edges, Nodes reached) {
  std::vector<Node> pending(reached.begin(), reached.end());
  while (!pending.empty()) {
    const auto [first, last] = edges.equal_range(pending.back());
    pending.pop_back();
    for (auto edge = first; edge != last; ++edge) {
      if (reached.insert(edge->second).second) pending.push_back(edge->second);
    }
  }
  return reached;
}

Flow::Nodes Flow::between(const Nodes& sources, const Nodes& sinks) const {
  Nodes nodes = closure(forward_, sources);
  const Nodes useful = closure(backward_, sinks);
  std::erase_if(nodes, [&](const Node& node) { return !useful.contains(node); });
  return nodes;
}

Flow::Nodes Flow::sources_of(const Node& node) const {
  Nodes sources;
  for (auto [edge, end] = backward_.equal_range(node); edge != end; ++edge)
    sources.insert(edge->second);
  return sources;
}

void Flow::link(Node from, Node to) {
  forward_.emplace(from, to);
  backward_.emplace(to, from);
}

// Lists that differ in length line up at their ends, as carried values do.
void Flow::link_each(std::span<Value* const> from, std::span<Value* const> to) {
  for (size_t i = 1; i <= std::min(from.size(), to.size()); ++i)
    link(from[from.size() - i], to[to.size() - i]);
}

void Flow::link_all(std::span<Value* const> from, std::span<Value* const> to) {
  for (const Value* source : from) {
    for (const Value* target : to) link(source, target);
  }
}

void Flow::add(const Op& op) {
  const std::span operands(op.operands);
  if (is_access(op)) return add_access(op);
  switch (op.kind) {
    case OpKind::Compute:
      return add_compute(op);
    case OpKind::Detach:
      return link_all(operands.subspan(op.results.size()), op.results);
    case OpKind::Slice:
      return link_all(operands.first(2), op.results);
    case OpKind::Gather:
    case OpKind::Scatter:
      return link_all(Values{operands[0], operands[2]}, op.results);
    case OpKind::Extract:
    case OpKind::Shuffle:
      return link(operands[0], op.result());
    case OpKind::MatchAny:
      return;
    default:
      return op.regions.empty() ? link_all(operands, op.results) : add_regions(op);
  }
}

void Flow::add_launch(const Kernel& pipeline, const Op& op) {
  const Kernel* callee = pipeline.launched[op.get<Callee>().kernel].get();
  if (!callees_.contains(callee)) callees_[callee] = flows_through(*callee);
  const std::vector<LaunchOperand> arguments = arguments_of(pipeline, op);
  for (const auto& [from, to] : callees_.at(callee)) {
    const LaunchOperand& source = arguments[from];
    link(source.buffer < 0 ? Node(source.offset) : Node(source.buffer), arguments[to].buffer);
  }
}

void Flow::add_compute(const Op& op) {
  using enum ScalarOp;
  const ScalarOp kind = op.get<ScalarOp>();
  const ScalarType type = op.result()->type.element;
  if (type == ScalarType::Bool || (kind >= Floor && kind <= Trunc) ||
      (kind == Convert && is_float(op.operands[0]->type.element) && !is_float(type)))
    return;
  link_all(std::span(op.operands).subspan(kind == Select ? 1 : 0), op.results);
}

void Flow::add_access(const Op& op) {
  const int buffer = buffer_of(op);
  if (!op.results.empty()) link(buffer, op.result());
  for (const Value* data : AccessOp(op).data())
    link(data, op.kind == OpKind::Load ? Node(op.result()) : Node(buffer));
}

void Flow::add_regions(const Op& op) {
  for (const Region& region : op.regions) link_each(region.yields, op.results);
  const Region& body = op.regions[0];
  const std::span arguments(body.arguments);
  const size_t count = op.results.size();
  if (op.kind == OpKind::Map) return link_each(op.operands, arguments);
  if (op.kind == OpKind::If || op.kind == OpKind::Asm) return;
  link_each(op.operands, op.results);
  for (const Values* sources : {&op.operands, &body.yields}) {
    link_each(*sources, arguments.last(count));
    if (!is_loop(op)) link_each(*sources, arguments.first(count));
  }
  if (op.kind == OpKind::For) link_all(ForOp(op).bounds(), arguments.first(1));
}

Flow::Nodes nodes_of(const Kernel& kernel, int parameter) {
  Flow::Nodes nodes;
  for (int buffer = 0; buffer < std::ssize(kernel.buffers); ++buffer) {
    if (kernel.buffers[buffer].parameter == parameter) nodes.emplace(buffer);
  }
  walk(kernel.body, [&](const Op& op) {
    if (op.kind == OpKind::Argument && parameter_of(op) == parameter) nodes.emplace(op.result());
  });
  return nodes;
}

}  // namespace tile::gradient
