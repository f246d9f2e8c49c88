#include "compiler/gradient/rules/unroll_combiners.h"

#include <algorithm>

#include "compiler/analysis/aliasing.h"

namespace tile::gradient {
namespace {

using enum ScalarOp;
using enum ScalarType;

// The affine maps of n tiles take n * n + n.
constexpr size_t kMaxCombined = 6;

bool is_combiner(const Op& op) { return op.kind == OpKind::Scan || op.kind == OpKind::Reduce; }

bool may_lack_rule(const Op& op) {
  return is_combiner(op) &&
         (op.results.size() > kMaxCombined || contains(op.regions[0], OpKind::Load) ||
          contains(op.regions[0], OpKind::Extract));
}

bool lacks_rule(const Op& op, const Flow::Nodes& needed, const Aliasing& aliasing) {
  const auto needs = [&](const Value* v) {
    return is_float(v->type.element) && needed.contains(v);
  };
  if (!may_lack_rule(op) || std::ranges::none_of(op.results, needs)) return false;
  const Region& body = op.regions[0];
  const size_t count = op.results.size();
  size_t combined = 0;
  for (size_t i = 0; i < count; ++i) {
    if (needs(op.results[i]) || needs(body.arguments[i]) || needs(body.arguments[count + i]))
      ++combined;
  }
  bool reads = false;
  walk(body, [&](const Op& inner) {
    const bool loads = inner.kind == OpKind::Load;
    reads |= (loads && aliasing.may_change(buffer_of(inner))) ||
             ((loads || inner.kind == OpKind::Extract) && needs(inner.result()));
  });
  return reads || combined > kMaxCombined;
}

Value* slice(const Builder& out, Value* tile, int axis, int64_t origin, const Shape& shape) {
  Values operands{tile, out.zero({tile->type.element})};
  for (int other = 0; other < std::ssize(shape); ++other)
    operands.push_back(out.integer(I32, other == axis ? origin : 0));
  return out.value(OpKind::Slice, operands, {tile->type.element, shape});
}

Values combine_at_distance(Builder& out, const Region& function, const Values& tiles, int axis,
                           int64_t distance) {
  const Shape shape = tiles[0]->type.shape;
  Values operands;
  for (Value* tile : tiles) operands.push_back(slice(out, tile, axis, -distance, shape));
  operands = joined(joined(std::move(operands), tiles), {out.iota(shape, axis)});
  return out.map(operands, [&](const Values& elements) {
    const auto apply = [&](const Values&) {
      ValueMap copies;
      for (size_t i = 0; i < function.arguments.size(); ++i)
        copies[function.arguments[i]] = elements[i];
      for (const Op& op : function.ops) out.copy(op, copies);
      Values results;
      for (Value* yield : function.yields) results.push_back(lookup(copies, yield));
      return results;
    };
    const auto keep = [&](const Values&) {
      return Values(elements.begin() + std::ssize(tiles), elements.end() - 1);
    };
    return out.branch(out(Ge, {elements.back(), out.integer(I32, distance)}), apply, keep);
  });
}

Values unrolled(Builder out, const Op& op) {
  const bool is_total = !op.result()->type.is_tile();
  const int axis = op.kind == OpKind::Scan ? axis_of(op)
                   : is_total              ? 0
                                           : op.get<Reduction>().axes[0];
  Values tiles = op.operands;
  for (Value*& tile : tiles) {
    if (is_total) tile = out.reshape(tile, {element_count(tile->type.shape)});
  }
  const int64_t length = tiles[0]->type.shape[axis];
  for (int64_t distance = 1; distance < length; distance *= 2)
    tiles = combine_at_distance(out, op.regions[0], tiles, axis, distance);
  for (size_t i = 0; i < tiles.size(); ++i) {
    const Value* result = op.results[i];
    if (is_total) {
      tiles[i] = out.value(OpKind::Extract, {tiles[i], out.integer(I32, length - 1)}, result->type);
    } else if (op.kind == OpKind::Reduce) {
      tiles[i] = slice(out, tiles[i], axis, length - 1, result->type.shape);
    }
    if (result->layout) tiles[i] = out.exchange(tiles[i], *result->layout);
  }
  return tiles;
}

}  // namespace

void unroll_combiners(Kernel& kernel, const Wanted& wanted) {
  bool is_likely = false;
  walk(kernel.body, [&](const Op& op) { is_likely |= may_lack_rule(op); });
  if (!is_likely) return;
  const Flow::Nodes needed = needed_in(kernel, Flow(kernel), wanted);
  const Aliasing aliasing(kernel, {.disjoint = true});
  rewrite(kernel.body, [&](Region& region, Position op) {
    if (lacks_rule(*op, needed, aliasing))
      replace_op(region, op, unrolled(Builder(kernel, region, op), *op));
  });
}

}  // namespace tile::gradient
