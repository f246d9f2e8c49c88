#include "compiler/ir/rewrite.h"

#include <algorithm>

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

void rewrite(Region& region, const std::function<void(Region&, Position)>& visit) {
  for (auto next = region.ops.begin(); next != region.ops.end();) {
    const Position op = next++;
    for (Region& inner : op->regions) rewrite(inner, visit);
    visit(region, op);
  }
}

void remove_ops(Region& region, const std::function<bool(const Op&)>& is_unwanted) {
  rewrite(region, [&](Region& owner, Position op) {
    if (is_unwanted(*op)) owner.ops.erase(op);
  });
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

Position replace_op(Region& region, Position op, const Values& values) {
  ValueMap map;
  for (size_t i = 0; i < values.size(); ++i) map[op->results[i]] = values[i];
  if (!map.empty()) replace_uses(region, map);
  return region.ops.erase(op);
}

Value* add_result(Kernel& kernel, Op& op, const Type& type) {
  Value* result = op.results.emplace_back(kernel.new_value(type));
  result->definition = &op;
  return result;
}

Value* add_carried(Kernel& kernel, Op& loop, Value* initial) {
  loop.operands.push_back(initial);
  add_result(kernel, loop, initial->type);
  return loop.regions[0].arguments.emplace_back(kernel.new_value(initial->type));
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

Values values_like(Kernel& kernel, const Values& models, Op* definition) {
  Values values;
  for (const Value* model : models) {
    values.push_back(&kernel.values->emplace_back(*model));
    values.back()->definition = definition;
  }
  return values;
}

Op& clone(Kernel& kernel, const Op& op, Region& into, Position position, ValueMap& map) {
  Op& copy = *into.ops.insert(position, Op{.kind = op.kind,
                                           .span = op.span,
                                           .attribute = op.attribute,
                                           .per_thread = op.per_thread,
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
              .hints = kernel.hints,
              .in_place = kernel.in_place,
              .is_pipeline = kernel.is_pipeline,
              .launched = kernel.launched,
              .adjoint = kernel.adjoint,
              .auto_values = kernel.auto_values,
              .form = kernel.form};
  ValueMap map;
  copy_region(copy, kernel.body, copy.body, map);
  return copy;
}

}  // namespace tile::ir
