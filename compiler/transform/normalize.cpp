#include "compiler/transform/normalize.h"

#include <algorithm>
#include <unordered_set>

#include "compiler/analysis/affine.h"
#include "compiler/analysis/induction.h"
#include "compiler/ir/nesting.h"
#include "compiler/ir/op_table.h"
#include "compiler/transform/simplify.h"

namespace tile {
namespace {

using namespace ir;
using enum ScalarOp;

bool can_move(const Kernel& kernel, const Op& op) {
  if (op.kind == OpKind::Stride || op.kind == OpKind::Address)
    return !kernel.buffers[buffer_of(op)].is_scratch;
  if (has_trait(op, kLaunchInput | kIndex)) return true;
  return op.kind == OpKind::Compute && !involves_tiles(op) && !is_float(op.result()->type.element);
}

void hoist_from(const Kernel& kernel, Region& inner, Region& outer, Position before) {
  std::unordered_set<const Value*> own(inner.arguments.begin(), inner.arguments.end());
  for (auto next = inner.ops.begin(); next != inner.ops.end();) {
    const Position op = next++;
    if (can_move(kernel, *op) &&
        std::ranges::none_of(op->operands, [&](const Value* v) { return own.contains(v); })) {
      outer.ops.splice(before, inner.ops, op);
    } else {
      own.insert(op->results.begin(), op->results.end());
    }
  }
}

bool has_single_iteration(const Op& loop) {
  return loop.kind == OpKind::For && constant_int(ForOp(loop).start()) == 0 &&
         constant_int(ForOp(loop).stop()) == 1 && constant_int(ForOp(loop).step()) == 1 &&
         std::ranges::none_of(loop.results, [](const Value* v) { return v->layout.has_value(); });
}

// Gives whether there were any.
bool inline_single_iterations(Region& region, ValueMap& replaced) {
  bool found = false;
  for (auto op = region.ops.begin(); op != region.ops.end();) {
    for (Value*& operand : op->operands) operand = lookup(replaced, operand);
    if (!has_single_iteration(*op)) {
      for (Region& inner : op->regions) found |= inline_single_iterations(inner, replaced);
      ++op;
      continue;
    }
    Region& body = op->regions[0];
    replaced[ForOp(*op).index()] = ForOp(*op).start();
    for (size_t i = 0; i < op->results.size(); ++i)
      replaced[LoopOp(*op).carried()[i]] = LoopOp(*op).initial()[i];
    inline_single_iterations(body, replaced);
    for (size_t i = 0; i < op->results.size(); ++i)
      replaced[op->results[i]] = LoopOp(*op).next()[i];
    region.ops.splice(op, body.ops);
    op = region.ops.erase(op);
    found = true;
  }
  for (Value*& yield : region.yields) yield = lookup(replaced, yield);
  return found;
}

// A narrow float that was widened goes back as it was, so that a product can prefetch it.
void skip_round_trips(Region& body) {
  const auto converted_from = [](const Value* value) {
    const bool converts = is_computed_by(value, Convert) && is_float(value->type.element);
    return converts ? value->definition->operands[0] : nullptr;
  };
  ValueMap same;
  walk(body, [&](const Op& op) {
    const Value* middle = op.results.size() == 1 ? converted_from(op.result()) : nullptr;
    Value* source = middle != nullptr ? converted_from(middle) : nullptr;
    if (source != nullptr && source->type == op.result()->type &&
        source->layout == op.result()->layout && middle->type == wide(source->type))
      same[op.result()] = lookup(same, source);
  });
  replace_uses(body, same);
}

// In the type of the count.
Value* iterations_of(Builder& out, const Values& bounds) {
  const ScalarType type = bounds[0]->type.element;
  const bool is_long = byte_size(type) == 8 || type == ScalarType::U32;
  const ScalarType count = is_long ? ScalarType::I64 : ScalarType::I32;
  Value* zero = out.number(type, 0);
  if (constant_int(bounds[0]) == 0 && constant_int(bounds[2]) == 1)
    return out.convert(bounds[1], count);
  // These two forms only grow with the loop's range, which analyses can see.
  const int64_t known_step = small_constant(bounds[2]).value_or(0);
  const auto steps_in = [&](Value* distance) {
    const ScalarType own = distance->type.element;
    Value* rounded = out(Add, {distance, out.integer(own, std::abs(known_step) - 1)});
    return out.convert(out(Div, {rounded, out.integer(own, std::abs(known_step))}), count);
  };
  if (known_step > 0 && constant_int(bounds[0]) == 0 && type != unsigned_type(byte_size(type)))
    return steps_in(out.convert(out(Max, {bounds[1], zero}), unsigned_type(byte_size(count))));
  if (known_step != 0 && type == ScalarType::I32) {
    Value* low = out.convert(bounds[known_step > 0 ? 0 : 1], ScalarType::I64);
    Value* high = out.convert(bounds[known_step > 0 ? 1 : 0], ScalarType::I64);
    return steps_in(out(Max, {out(Sub, {high, low}), out.number_like(low, 0)}));
  }
  const auto upwards = [&](Value* low, Value* high, Value* step) {
    const auto size = [&](Value* v) { return out.convert(v, unsigned_type(byte_size(type))); };
    Value* distance = size(out(Sub, {out(Sub, {high, low}), out.number(type, 1)}));
    Value* more = out.convert(out(Div, {distance, size(step)}), count);
    return out.where(out(Lt, {low, high}), out(Add, {more, out.number(count, 1)}));
  };
  Value* down = upwards(bounds[1], bounds[0], out(Sub, {zero, bounds[2]}));
  return out(Select, {out(Gt, {bounds[2], zero}), upwards(bounds[0], bounds[1], bounds[2]),
                      out.where(out(Lt, {bounds[2], zero}), down)});
}

// What is added to a carried integer in every iteration, if that is all that happens to it.
Value* step_of(const Nesting& nesting, const Op& loop, const Value* carried) {
  const auto induction = carried->type.is_tile() ? std::nullopt : induction_of(nesting, carried);
  if (!induction || !induction->step || induction->subtracts) return nullptr;
  return nesting.is_defined_in(induction->step, loop) ? nullptr : induction->step;
}

void restate(Kernel& kernel, Region& region, Position loop, const Values& steps) {
  Builder out(kernel, region, loop);
  Value* iterations = iterations_of(out, loop->operands);
  const Values bounds{out.number_like(iterations, 0), iterations, out.number_like(iterations, 1)};

  Region& body = loop->regions[0];
  out = Builder(kernel, body, body.ops.begin());
  out.set_span(loop->span);
  Value* iteration = kernel.new_value(iterations->type);
  ValueMap direct;
  const auto step_from = [&](const Value* old, Value* start, Value* step) {
    direct[old] = out(Add, {start, out(Mul, {out.convert(iteration, old->type.element), step})});
  };
  step_from(ForOp(*loop).index(), ForOp(*loop).start(), ForOp(*loop).step());
  for (size_t i = 0; i < steps.size(); ++i) {
    if (steps[i] != nullptr)
      step_from(LoopOp(*loop).carried()[i], LoopOp(*loop).initial()[i], steps[i]);
  }
  replace_uses(body, direct);

  ForOp(*loop).index() = iteration;
  std::ranges::copy(bounds, loop->operands.begin());
}

void count_from_zero(Kernel& kernel) {
  const Nesting nesting(kernel.body);
  // Inner loops come first, so each step is still a value that `nesting` knows.
  rewrite(kernel.body, [&](Region& region, Position op) {
    if (op->kind != OpKind::For) return;
    Values steps;
    for (const Value* carried : LoopOp(*op).carried())
      steps.push_back(step_of(nesting, *op, carried));
    restate(kernel, region, op, steps);
  });
}

}  // namespace

void canonicalize(Kernel& kernel) {
  for (bool again = true; again;) {
    rewrite(kernel.body, [&](Region& region, Position op) {
      for (Region& inner : op->regions) hoist_from(kernel, inner, region, op);
    });
    skip_round_trips(kernel.body);
    simplify(kernel);
    ValueMap replaced;
    again = inline_single_iterations(kernel.body, replaced);
  }
}

void drop_idle_conversions(Region& body) {
  ValueMap same;
  walk(body, [&](const Op& op) {
    if (computes(op, Convert) && op.operands[0]->type == op.result()->type &&
        op.operands[0]->layout == op.result()->layout)
      same[op.result()] = lookup(same, op.operands[0]);
  });
  replace_uses(body, same);
}

void normalize(Kernel& kernel) {
  canonicalize(kernel);
  count_from_zero(kernel);
  canonicalize(kernel);
}

IterationCounts count_iterations(Kernel& kernel) {
  IterationCounts counts;
  rewrite(kernel.body, [&](Region& region, Position op) {
    if (!is_loop(*op)) return;
    Region& body = op->regions[0];
    if (runs_to_its_end(*op)) {
      counts[&*op] = ForOp(*op).stop();
      return;
    }
    const ScalarType type =
        op->kind == OpKind::For ? ForOp(*op).stop()->type.element : kernel.index_type;
    Value* count = add_carried(kernel, *op, Builder(kernel, region, op).integer(type, 0));
    Builder out(kernel, body, op->span);
    body.yields.push_back(out(Add, {count, out.number(type, 1)}));
    counts[&*op] = op->results.back();
  });
  return counts;
}

}  // namespace tile
