// Reductions and scans.
//
// A scan is y[i] = f(y[i - 1], x[i]). With g[i] given for y[i], all that reaches y[i] is
//
//   a[i] = g[i] + J[i] a[i + 1],    J[i] being the derivative of y[i + 1] by y[i],
//
// which is itself a scan, backwards, of affine maps. x[i] then gets a[i] through f's second
// argument. A reduction is a scan of which only the last element has a gradient.
// unroll_combiners.h has removed those that this does not suit.
#include <algorithm>

#include "compiler/gradient/rules/derivatives.h"
#include "compiler/gradient/sweep.h"

namespace tile::gradient {
namespace {

using enum ScalarOp;

// Each map is n rows of n factors and an offset. Gives the one that applies the first, then the
// second.
Values compose(Builder& out, size_t n, const Values& maps) {
  const auto at = [&](size_t map, size_t row, size_t column) {
    return maps[(map * n + row) * (n + 1) + column];
  };
  Values both;
  for (size_t row = 0; row < n; ++row) {
    for (size_t column = 0; column <= n; ++column) {
      Value* sum = column == n ? at(1, row, n) : nullptr;
      for (size_t k = 0; k < n; ++k) {
        const Values factors{at(1, row, k), at(0, k, column)};
        Value* counts = out(And, {out.is_nonzero(factors[0]), out.is_nonzero(factors[1])});
        sum = out.plus(sum, out.where(counts, out(Mul, factors)));
      }
      both.push_back(sum);
    }
  }
  return both;
}

}  // namespace

bool Sweep::reverse_simple_combiner(const Op& op) {
  const std::optional<ScalarOp> kind = combining_op(op);
  const bool scans = op.kind == OpKind::Scan;
  if (kind != Add && (scans || (kind != Min && kind != Max))) return false;
  const Value* tile = source_of(op);
  const Shape& shape = tile->type.shape;
  Value* g = take_or_zero(op.result());
  if (scans) {
    const auto flip = [&](Value* t) {
      return out_.value(OpKind::Flip, {t}, t->type, op.attribute);
    };
    g = flip(out_.scan({flip(g)}, axis_of(op),
                       [&](const Values& pair) { return Values{out_(Add, pair)}; })[0]);
  } else if (kind == Add) {
    if (unmasked_.contains(op.result())) unmasked_.insert(tile);
  } else {
    // Equal elements share the gradient, and so do NaNs, which beat every number.
    Value* loses = out_(And, {out_(Ne, {now(tile), out_.fit(now(op.result()), shape)}),
                              out_(Eq, {now(tile), now(tile)})});
    Value* wins = out_(Select, {loses, out_.number_like(g, 0), out_.number_like(g, 1)});
    Value* share = out_(Div, {g, out_.fit(wins, g->type.shape)});
    g = out_(Select, {loses, out_.number_like(g, 0), out_.fit(share, shape)});
  }
  give(tile, g);
  return true;
}

void Sweep::reverse_combiner(const Op& op) {
  if (needed_among(op.results).empty() || reverse_simple_combiner(op)) return;
  const Region& body = op.regions[0];
  const size_t count = op.results.size();
  // Any part of a pair may be an element, or the combination of some.
  for (size_t i = 0; i < count; ++i) {
    const Values alike{op.results[i], body.arguments[i], body.arguments[count + i]};
    if (!needed_among(alike).empty()) needed_.insert(alike.begin(), alike.end());
  }

  const Shape shape = source_of(op)->type.shape;
  const bool is_total = !op.result()->type.is_tile();
  const int axis = op.kind == OpKind::Scan ? axis_of(op)
                   : is_total              ? 0
                                           : op.get<Reduction>().axes[0];
  const Shape lines = is_total ? Shape{element_count(shape)} : shape;
  Values tiles = now(op.operands);
  for (Value*& tile : tiles) tile = out_.reshape(tile, lines);
  Values seeds = seeds_for(op.results);
  if (op.kind == OpKind::Reduce) {
    Value* is_last =
        out_(Eq, {out_.iota(lines, axis), out_.integer(ScalarType::I32, lines[axis] - 1)});
    for (Value*& seed : seeds) seed = out_.where(is_last, out_.fit(seed, lines));
  }
  const Values gradients = reverse_scan(op, tiles, axis, seeds);
  auto gradient = gradients.begin();
  for (size_t i = 0; i < count; ++i) {
    if (needs(op.results[i])) give(op.operands[i], out_.reshape(*gradient++, shape));
  }
}

// Element i becomes element i + by. At the end that has none it stays, so that f sees no other
// values than the forward run gave it.
Value* Sweep::shifted(Value* tile, int axis, int by) {
  const Shape& shape = tile->type.shape;
  Values operands{tile, out_.zero({tile->type.element})};
  for (int other = 0; other < std::ssize(shape); ++other)
    operands.push_back(out_.number(ScalarType::I32, other == axis ? by : 0));
  Value* end = out_.integer(ScalarType::I32, by < 0 ? 0 : shape[axis] - 1);
  return out_(Select, {out_(Eq, {out_.iota(shape, axis), end}), tile,
                       out_.value(OpKind::Slice, operands, tile->type)});
}

// The gradients of one of f's two sides.
Values Sweep::reverse_step(const Op& op, const Values& pair, const Values& seeds, size_t side) {
  const Region& body = op.regions[0];
  const size_t count = op.results.size();
  bind(body.arguments, pair);
  run(body, Run::Again);
  reverse(body, std::span(body.arguments).first(count), seeds);
  const Values left = seeds_for(std::span(body.arguments).first(count));
  const Values right = seeds_for(std::span(body.arguments).last(count));
  return side == 0 ? left : right;
}

Values Sweep::reverse_scan(const Op& op, const Values& tiles, int axis, const Values& seeds) {
  const Region& body = op.regions[0];
  const size_t n = seeds.size();
  const bool has_f64 =
      std::ranges::any_of(seeds, [](Value* g) { return g->type.element == ScalarType::F64; });
  const auto common = [&](Value* g) {
    return out_.convert(g, has_f64 ? ScalarType::F64 : ScalarType::F32);
  };
  const auto flip = [&](Value* tile) { return out_.value(OpKind::Flip, {tile}, tile->type, axis); };
  const auto all_shifted = [&](Values values, int by) {
    for (Value*& tile : values) tile = shifted(tile, axis, by);
    return values;
  };
  const Values totals = out_.scan(tiles, axis, [&](const Values& pair) {
    bind(body.arguments, pair);
    run(body, Run::Again);
    return now(body.yields);
  });

  Values maps(n * (n + 1));
  for (size_t column = 0; column < n; ++column) {
    const Values factors = out_.map(joined(totals, all_shifted(tiles, 1)), [&](const Values& pair) {
      Values unit;
      for (size_t row = 0; row < n; ++row)
        unit.push_back(out_.number_like(seeds[row], row == column ? 1 : 0));
      apart([&] { unit = reverse_step(op, pair, unit, 0); });
      return unit;
    });
    for (size_t row = 0; row < n; ++row) maps[row * (n + 1) + column] = flip(common(factors[row]));
    maps[column * (n + 1) + n] = flip(common(seeds[column]));
  }
  maps = out_.scan(maps, axis, [&](const Values& pair) { return compose(out_, n, pair); });

  // The first element meets no f.
  Value* is_first =
      out_(Eq, {out_.iota(tiles[0]->type.shape, axis), out_.number(ScalarType::I32, 0)});
  Values reaching;
  Values operands = joined(all_shifted(totals, -1), tiles);
  for (size_t row = 0; row < n; ++row) {
    reaching.push_back(out_.convert(flip(maps[row * (n + 1) + n]), seeds[row]->type.element));
    operands.push_back(out_.where(out_(Not, {is_first}), reaching[row]));
  }
  Values gradients = map_and_sum(operands, [&](const Values& elements) {
    return reverse_step(op, elements, Values(elements.end() - std::ssize(seeds), elements.end()),
                        1);
  });
  for (size_t row = 0; row < n; ++row)
    gradients[row] = out_(Select, {is_first, reaching[row], gradients[row]});
  return gradients;
}

}  // namespace tile::gradient
