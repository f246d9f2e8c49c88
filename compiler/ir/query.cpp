#include "compiler/ir/query.h"

#include <algorithm>

#include "compiler/diagnostics/diagnostic.h"
#include "compiler/ir/op_table.h"

namespace tile::ir {
namespace {

Value* copy_value(Kernel& kernel, const Value* value, Op* definition, ValueMap& map) {
  Value* copy = &kernel.values->emplace_back(*value);
  copy->definition = definition;
  return map[value] = copy;
}

void copy_region(Kernel& kernel, const Region& from, Region& to, ValueMap& map) {
  for (const Value* argument : from.arguments) {
    to.arguments.push_back(copy_value(kernel, argument, nullptr, map));
  }
  for (const Op& op : from.ops) clone(kernel, op, to, to.ops.end(), map);
  for (Value* yield : from.yields) to.yields.push_back(lookup(map, yield));
}

}  // namespace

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
  return op.kind == OpKind::Store || op.kind == OpKind::Clear || op.kind == OpKind::Stage ||
         (op.kind == OpKind::Atomic && op.get<Access>().atomic != AtomicOp::Load);
}

bool uses_staging(const Op& op) { return has_trait(op, kStaging); }

bool is_loop(const Op& op) { return op.kind == OpKind::For || op.kind == OpKind::Loop; }

bool has_varying_control(const Op& op) {
  const auto varies = [](const Value* value) { return value->level == Level::Thread; };
  if (op.kind == OpKind::If) return varies(op.operands[0]);
  if (!is_loop(op)) return !op.regions.empty();
  return varies(op.regions[0].yields[0]) ||
         (op.kind == OpKind::For && std::ranges::any_of(std::span(op.operands).first(3), varies));
}

bool involves_tiles(const Op& op) {
  const auto is_tile = [](const Value* value) { return value->type.is_tile(); };
  return std::ranges::any_of(op.operands, is_tile) || std::ranges::any_of(op.results, is_tile);
}

std::span<Value* const> data_of(const Op& op) {
  return std::span(op.operands).subspan(3 * op.get<Access>().axes.size());
}

Value* accessed_value(const Op& op) {
  return op.results.empty() ? op.operands.back() : op.result();
}

std::span<Value*> initial_values(Op& loop) {
  return std::span(loop.operands).last(loop.results.size());
}

std::span<Value*> carried_arguments(Op& loop) {
  return std::span(loop.regions[0].arguments).last(loop.results.size());
}

std::span<Value*> next_values(Op& loop) {
  return std::span(loop.regions[0].yields).last(loop.results.size());
}

const Op& grid_of(const Kernel& kernel) {
  const auto grid = std::ranges::find(kernel.body.ops, OpKind::Grid, &Op::kind);
  if (grid == kernel.body.ops.end()) throw InternalError("the kernel has no grid");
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

int64_t bytes_of_shared_buffers(const Kernel& kernel) {
  int64_t bytes = 0;
  for (const Buffer& buffer : kernel.buffers) {
    if (buffer.is_shared()) bytes += element_count(buffer.shape) * byte_size(buffer.element);
  }
  return bytes;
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

void drop_results(Op& op, const std::function<bool(size_t)>& is_wanted) {
  for (size_t i = op.results.size(); i-- > 0;) {
    if (is_wanted(i)) continue;
    const auto from_end = static_cast<ptrdiff_t>(op.results.size() - i);
    const auto drop = [&](Values& values) { values.erase(values.end() - from_end); };
    for (Region& region : op.regions) drop(region.yields);
    if (is_loop(op)) {
      drop(op.operands);
      drop(op.regions[0].arguments);
    }
    drop(op.results);
  }
}

Value* lookup(const ValueMap& map, Value* value) {
  const auto found = map.find(value);
  return found == map.end() ? value : found->second;
}

void replace_uses(Region& region, const ValueMap& map) {
  const auto replace = [&](Value*& value) { value = lookup(map, value); };
  for (Op& op : region.ops) for_each_use(op, replace);
  std::ranges::for_each(region.yields, replace);
}

std::list<Op>::iterator replace_op(Region& region, std::list<Op>::iterator op,
                                   const Values& values) {
  ValueMap map;
  for (size_t i = 0; i < values.size(); ++i) map[op->results[i]] = values[i];
  if (!map.empty()) replace_uses(region, map);
  return region.ops.erase(op);
}

Op& clone(Kernel& kernel, const Op& op, Region& into, std::list<Op>::iterator position,
          ValueMap& map) {
  Op& copy = *into.ops.insert(position, Op{.kind = op.kind,
                                           .span = op.span,
                                           .attribute = op.attribute,
                                           .per_thread = op.per_thread,
                                           .scratch = op.scratch,
                                           .plan = op.plan});
  for (Value* operand : op.operands) copy.operands.push_back(lookup(map, operand));
  copy.regions.resize(op.regions.size());
  for (size_t i = 0; i < op.regions.size(); ++i) {
    copy_region(kernel, op.regions[i], copy.regions[i], map);
  }
  for (const Value* result : op.results) {
    copy.results.push_back(copy_value(kernel, result, &copy, map));
  }
  return copy;
}

Kernel clone(const Kernel& kernel) {
  Kernel copy{.name = kernel.name,
              .span = kernel.span,
              .index_type = kernel.index_type,
              .parameters = kernel.parameters,
              .sizes = kernel.sizes,
              .buffers = kernel.buffers,
              .has_blocks = kernel.has_blocks,
              .threads = kernel.threads,
              .cluster = kernel.cluster,
              .fastest_axis = kernel.fastest_axis,
              .registers = kernel.registers,
              .shared_bytes = kernel.shared_bytes,
              .hints = kernel.hints,
              .in_place = kernel.in_place,
              .persistent = kernel.persistent,
              .remarks = kernel.remarks,
              .is_pipeline = kernel.is_pipeline,
              .launched = kernel.launched,
              .adjoint = kernel.adjoint};
  ValueMap map;
  copy_region(copy, kernel.body, copy.body, map);
  return copy;
}

}  // namespace tile::ir
