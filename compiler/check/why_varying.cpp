#include "compiler/check/why_varying.h"

#include <algorithm>
#include <deque>
#include <utility>

#include "compiler/ir/query.h"

namespace tile::check {
namespace {

using ir::OpKind;

bool is_varying(const ir::Value* value) { return value && value->level == ir::Level::Thread; }

struct Cause {
  const ir::Value* value;
  Span branch;  // Set if it acts through control flow.
};

using Causes = std::unordered_map<const ir::Value*, std::vector<Cause>>;

void collect(const ir::Region& region, Cause control, Causes& causes) {
  for (const ir::Op& op : region.ops) {
    const Cause own{varying_control(op), op.span};
    for (const ir::Region& inner : op.regions) collect(inner, own.value ? own : control, causes);
    if (op.kind == OpKind::For) causes[ir::ForOp(op).index()].push_back(own);
    for (size_t i = 0; i < op.results.size(); ++i) {
      std::vector<Cause>& list = causes[op.results[i]];
      const size_t from_end = op.results.size() - i;
      if (op.kind == OpKind::Detach) {
        list.push_back({op.operands[i]});
        continue;
      }
      for (const ir::Region& inner : op.regions)
        list.push_back({inner.yields.end()[-static_cast<int64_t>(from_end)]});
      if (ir::is_loop(op)) {
        list.push_back({op.operands.end()[-static_cast<int64_t>(from_end)]});
        causes[op.regions[0].arguments.end()[-static_cast<int64_t>(from_end)]].push_back(
            {op.results[i]});
      } else if (op.kind == OpKind::Asm || (op.regions.empty() && op.kind != OpKind::Local)) {
        for (const ir::Value* operand : op.operands) list.push_back({operand});
      }
      list.push_back(op.regions.empty() ? control : own);
    }
  }
}

std::string_view origin_of(const ir::Value* value) {
  switch (value->definition ? value->definition->kind : OpKind::Constant) {
    case OpKind::ThreadIndex:
      return "it comes from the thread's index, here";
    case OpKind::Local:
      return "it comes from each thread's own items, here";
    case OpKind::Shuffle:
    case OpKind::Ballot:
    case OpKind::MatchAny:
      return "it comes from this lane operation";
    default:
      return {};
  }
}

}  // namespace

const ir::Value* varying_control(const ir::Op& op) {
  if (op.kind != OpKind::If && !ir::is_loop(op)) return nullptr;
  for (const ir::Value* operand :
       std::span(op.operands)
           .first(op.operands.size() - (ir::is_loop(op) ? op.results.size() : 0))) {
    if (is_varying(operand)) return operand;
  }
  return ir::is_loop(op) && is_varying(ir::LoopOp(op).continues()) ? ir::LoopOp(op).continues()
                                                                   : nullptr;
}

const ir::Value* written_condition(const ir::Value* control) {
  const ir::Op* op = control->definition;
  if (!op) return control;
  if (op->kind == OpKind::Compute && op->get<ScalarOp>() == ScalarOp::Not)
    return written_condition(op->operands[0]);
  if (op->kind != OpKind::If && !ir::is_loop(*op)) return control;
  if (const ir::Value* own = varying_control(*op)) return written_condition(own);
  const auto from_end = std::ranges::find(op->results, control) - op->results.end();
  for (const ir::Region& region : op->regions) {
    if (is_varying(region.yields.end()[from_end]))
      return written_condition(region.yields.end()[from_end]);
  }
  return control;
}

// The shortest way back, of which only the first branch and the origin are worth showing.
std::vector<Note> why_varying(const ir::Kernel& kernel, const ir::Value* value) {
  Causes causes;
  collect(kernel.body, {}, causes);
  for (std::deque<Cause> queue{{value}}; !queue.empty(); queue.pop_front()) {
    const auto [reached, branch] = queue.front();
    if (const std::string_view origin = origin_of(reached); !origin.empty()) {
      std::vector<Note> notes;
      if (branch) notes.push_back({branch, "it is set under this varying control flow"});
      notes.push_back({reached->definition->span, std::string(origin)});
      return notes;
    }
    for (const Cause& cause : std::exchange(causes[reached], {})) {
      if (is_varying(cause.value)) queue.push_back({cause.value, branch ? branch : cause.branch});
    }
  }
  return {};
}

}  // namespace tile::check
