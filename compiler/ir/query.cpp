#include "compiler/ir/query.h"

#include <algorithm>

#include <cmath>
#include "compiler/diagnostics/diagnostic.h"
#include "compiler/ir/op_table.h"

namespace tile::ir {

std::string_view name_of(OpKind kind) { return info(kind).name; }

bool is_defined_by(const Value* value, OpKind kind) {
  return value->definition != nullptr && value->definition->kind == kind;
}

std::optional<Scalar> constant_of(const Value* value) {
  if (!is_defined_by(value, OpKind::Constant)) return std::nullopt;
  return value->definition->get<Scalar>();
}

std::optional<int64_t> constant_int(const Value* value) {
  const auto scalar = constant_of(value);
  if (!scalar || is_float(scalar->type)) return std::nullopt;
  return scalar->as_int();
}

bool has_effects(const Op& op) {
  return has_trait(op, kEffect) || std::ranges::any_of(op.regions, [](const Region& region) {
           return std::ranges::any_of(region.ops, has_effects);
         });
}

bool is_access(const Op& op) { return std::holds_alternative<Access>(op.attribute); }

bool writes_memory(const Op& op) {
  return op.kind == OpKind::Store || op.kind == OpKind::Clear || op.kind == OpKind::WriteStage ||
         (op.kind == OpKind::Atomic && op.get<Access>().atomic != AtomicOp::Load);
}

bool uses_stages(const Op& op) { return has_trait(op, kStages); }

bool is_loop(const Op& op) { return op.kind == OpKind::For || op.kind == OpKind::Loop; }

bool has_varying_control(const Op& op) {
  const auto varies = [](const Value* value) { return value->level == Level::Thread; };
  if (op.kind == OpKind::If) return varies(IfOp(op).condition());
  if (!is_loop(op)) return !op.regions.empty() && op.kind != OpKind::Roles;
  return varies(LoopOp(op).continues()) ||
         (op.kind == OpKind::For && std::ranges::any_of(ForOp(op).bounds(), varies));
}

bool involves_tiles(const Op& op) {
  const auto is_tile = [](const Value* value) { return value->type.is_tile(); };
  return std::ranges::any_of(op.operands, is_tile) || std::ranges::any_of(op.results, is_tile);
}

const Op& grid_of(const Kernel& kernel) {
  const auto& top = kernel.body.ops;
  const auto& ops =
      !top.empty() && top.back().kind == OpKind::Roles ? top.back().regions[0].ops : top;
  const auto grid = std::ranges::find(ops, OpKind::Grid, &Op::kind);
  if (grid == ops.end()) throw InternalError("the kernel has no grid");
  return *grid;
}

const Op* largest_tile(const Kernel& kernel) {
  const Op* largest = nullptr;
  int64_t most = 0;
  walk(kernel.body, [&](const Op& op) {
    if (largest_size(op) <= most) return;
    largest = &op;
    most = largest_size(op);
  });
  return largest;
}

int64_t largest_size(const Op& op) {
  int64_t most = 0;
  for (const Values* values : {&op.operands, &op.results}) {
    for (const Value* value : *values) {
      if (value->type.is_tile()) most = std::max(most, element_count(value->type.shape));
    }
  }
  return most;
}

bool contains(const Region& region, OpKind kind) {
  return std::ranges::any_of(region.ops, [&](const Op& op) {
    return op.kind == kind || std::ranges::any_of(op.regions, [&](const Region& inner) {
             return contains(inner, kind);
           });
  });
}

std::unordered_map<const Value*, int> count_uses(const Kernel& kernel) {
  std::unordered_map<const Value*, int> uses;
  for (const Op& op : kernel.body.ops) for_each_use(op, [&](const Value* value) { ++uses[value]; });
  return uses;
}

void walk(Region& region, const std::function<void(Op&)>& visit) {
  for (Op& op : region.ops) {
    visit(op);
    for (Region& inner : op.regions) walk(inner, visit);
  }
}

void walk(const Region& region, const std::function<void(const Op&)>& visit) {
  for (const Op& op : region.ops) {
    visit(op);
    for (const Region& inner : op.regions) walk(inner, visit);
  }
}

void for_each_use(Op& op, const std::function<void(Value*&)>& visit) {
  for (Value*& operand : op.operands) visit(operand);
  for (Region& region : op.regions) {
    for (Op& inner : region.ops) for_each_use(inner, visit);
    for (Value*& yield : region.yields) visit(yield);
  }
}

void for_each_use(const Op& op, const std::function<void(Value*)>& visit) {
  for_each_use(const_cast<Op&>(op), [&](Value*& value) { visit(value); });
}

std::vector<Type> types_of(const Values& values) {
  std::vector<Type> types;
  for (const Value* value : values) types.push_back(value->type);
  return types;
}

Values joined(Values first, const Values& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

bool computes(const Op& op, ScalarOp kind) {
  return op.kind == OpKind::Compute && op.get<ScalarOp>() == kind;
}

bool is_computed_by(const Value* value, ScalarOp kind) {
  return value->definition != nullptr && computes(*value->definition, kind);
}

bool is_finite_constant(const Value* value) {
  const auto constant = constant_of(value);
  return constant && std::isfinite(constant->as_double());
}

bool is_zero_tile(const Value* tile) {
  if (!is_defined_by(tile, OpKind::Splat)) return false;
  const auto value = constant_of(source_of(*tile->definition));
  return value && value->bits == 0;
}

bool is_atomic(const Op& op, AtomicOp kind) {
  return op.kind == OpKind::Atomic && op.get<Access>().atomic == kind;
}

bool is_relaxed_atomic(const Op& op) {
  return op.kind == OpKind::Atomic && op.get<Access>().order == MemoryOrder::Relaxed &&
         !op.get<Access>().in_order;
}

bool runs_to_its_end(const Op& op) {
  return op.kind == OpKind::For && constant_int(ForOp(op).continues()) == 1;
}

bool is_counted_loop(const Op& op) {
  return runs_to_its_end(op) && constant_int(ForOp(op).step()) > 0;
}

Values address_of(const Op& access) {
  return {access.operands.begin(), access.operands.end() - std::ssize(AccessOp(access).data())};
}

}  // namespace tile::ir
